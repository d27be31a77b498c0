package policy

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// String writes s exactly, in the largest unit that divides it: "128MiB".
func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for len(units) > 1 && s%1024 == 0 {
		s, units = s/1024, units[1:]
	}
	return strconv.FormatInt(int64(s), 10) + units[0]
}

// ParseSize reads a size such as "512MiB" or "1.5G". As in GNU coreutils, K, M,
// G and T are powers of 1024, alone or with "i" or "iB", and KB, MB, GB and TB
// are powers of 1000. A bare number counts bytes. Case does not matter.
func ParseSize(text string) (Size, error) {
	trimmed := strings.TrimSpace(text)
	rest := strings.TrimLeft(trimmed, "0123456789.")
	number, isNumber := new(big.Rat).SetString(trimmed[:len(trimmed)-len(rest)])
	unit := sizeUnit(strings.ToLower(strings.TrimSpace(rest)))
	if !isNumber || unit == 0 {
		return 0, fmt.Errorf("%q is not a size; write a number and a unit, such as 512MiB or 2GiB", text)
	}
	if unit == 1 && !number.IsInt() {
		return 0, fmt.Errorf("%q is not a whole number of bytes; add a unit, such as GiB", text)
	}
	number.Mul(number, big.NewRat(unit, 1))
	// Round up, since a fraction that became zero would mean no limit.
	bytes := new(big.Int).Quo(number.Num(), number.Denom())
	if !number.IsInt() {
		bytes.Add(bytes, big.NewInt(1))
	}
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("the size %q is too large; use 0 for no limit", text)
	}
	return Size(bytes.Int64()), nil
}

// sizeUnit returns 0 for a unit that it does not know.
func sizeUnit(unit string) int64 {
	if unit == "" || unit == "b" {
		return 1
	}
	power := strings.IndexByte("kmgt", unit[0])
	switch suffix := unit[1:]; {
	case power < 0:
		return 0
	case suffix == "" || suffix == "i" || suffix == "ib":
		return 1 << (10 * (power + 1))
	case suffix == "b":
		return []int64{1e3, 1e6, 1e9, 1e12}[power]
	}
	return 0
}
