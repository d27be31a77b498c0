package boot

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/display/hint"
)

// Every kernel's package has these two lists. modules.dep is made only when one is installed.
const (
	builtInList  = "modules.builtin"
	loadableList = "modules.order"
)

type module struct {
	name string
	code []byte
}

// readModules returns the named modules and all that they need, uncompressed and in an order to load them in.
// It leaves out those that are built into the kernel.
func readModules(dir string, names []string) (modules []module, err error) {
	builtIn, err := readList(filepath.Join(dir, builtInList))
	if err != nil {
		return nil, err
	}
	loadable, err := readList(filepath.Join(dir, loadableList))
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	var add func(names []string) error
	add = func(names []string) error {
		for _, name := range names {
			if name = moduleName(name); seen[name] || builtIn[name] != "" {
				continue
			}
			seen[name] = true
			code, needs, err := readModule(dir, loadable[name])
			if errors.Is(err, fs.ErrNotExist) {
				return hint.With(fmt.Errorf("the kernel's module %s is not in %s", name, dir),
					"install the rest of that kernel's modules (Ubuntu's linux-modules-extra, Fedora's kernel-modules), or name another kernel under microvm.kernel")
			} else if err != nil {
				return fmt.Errorf("cannot read the module %s in %s: %w", name, dir, err)
			}
			if err := add(needs); err != nil {
				return err
			}
			modules = append(modules, module{name, code})
		}
		return nil
	}
	err = add(names)
	return modules, err
}

// moduleName is the kernel's name for a module's file, in which - and _ are the same.
func moduleName(file string) string {
	name, _, _ := strings.Cut(filepath.Base(file), ".")
	return strings.ReplaceAll(name, "-", "_")
}

// readList maps the names of modules to their files.
func readList(path string) (map[string]string, error) {
	text, err := readFile(path)
	files := map[string]string{}
	for file := range strings.FieldsSeq(string(text)) {
		files[moduleName(file)] = file
	}
	return files, err
}

// readModule takes a file as the list has it, which is without the ending of its compression.
func readModule(dir, file string) (code []byte, needs []string, err error) {
	if !filepath.IsLocal(file) {
		return nil, nil, fs.ErrNotExist
	}
	for _, ending := range []string{"", ".xz", ".zst", ".gz"} {
		if code, err = readFile(filepath.Join(dir, file+ending)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err == nil {
		code, err = decompress(code)
	}
	if err == nil {
		needs, err = dependencies(code)
	}
	return code, needs, err
}

func dependencies(code []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(code))
	if err != nil || file.Section(".modinfo") == nil {
		return nil, errors.New("it is not a kernel module")
	}
	info, err := file.Section(".modinfo").Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, found := strings.CutPrefix(field, "depends="); found && list != "" {
			return strings.Split(list, ","), nil
		}
	}
	return nil, err
}
