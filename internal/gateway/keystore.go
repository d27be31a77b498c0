package gateway

import (
	"crypto/sha1" //nolint:gosec // the format's checksum, which guards nothing here
	"encoding/binary"
	"encoding/pem"
	"strconv"
)

// JavaKeyStore returns a bundle's certificates in the JKS format, which every Java reads, and with no password.
func JavaKeyStore(bundle string) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	text := func(data []byte, s string) []byte { return append(order.AppendUint16(data, uint16(len(s))), s...) }

	var entries []byte
	count := 0
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			entries = text(order.AppendUint32(entries, trustedCertificate), strconv.Itoa(count))
			entries = text(order.AppendUint64(entries, 0), "X.509") // after the time at which it was added
			entries = append(order.AppendUint32(entries, uint32(len(block.Bytes))), block.Bytes...)
		}
	}
	store := append(order.AppendUint32(order.AppendUint32(order.AppendUint32(nil, magic), version), uint32(count)), entries...)
	// A program that gives a password gives Java's usual one. The checksum starts with it, in UTF-16, and a fixed salt.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store...)) //nolint:gosec // as above
	return append(store, sum[:]...)
}
