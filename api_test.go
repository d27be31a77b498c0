package mitten_test

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

const module = "github.com/mitten/mitten"

// publicPackages returns the four that a program may import, as the compiler sees them.
func publicPackages(t *testing.T) (packages []*types.Package) {
	t.Helper()
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	for _, path := range []string{module, module + "/policy", module + "/sandbox", module + "/tool"} {
		p, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

// partsOf returns the types that a user of one has to do with.
func partsOf(typ types.Type) (parts []types.Type) {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		for method := range typ.Methods() {
			if method.Exported() {
				parts = append(parts, method.Type())
			}
		}
		if strings.HasSuffix(typ.Obj().Name(), "Option") { // only the package calls one
			return parts
		}
		return append(parts, typ.Underlying())
	case *types.Struct:
		for field := range typ.Fields() {
			if field.Exported() {
				parts = append(parts, field.Type())
			}
		}
	case *types.Interface:
		for method := range typ.Methods() {
			parts = append(parts, method.Type())
		}
	case *types.Signature:
		return []types.Type{typ.Params(), typ.Results()}
	case *types.Tuple:
		for v := range typ.Variables() {
			parts = append(parts, v.Type())
		}
	case *types.Map:
		return []types.Type{typ.Key(), typ.Elem()}
	case interface{ Elem() types.Type }:
		return []types.Type{typ.Elem()}
	}
	return parts
}

func TestACallerCanNameEveryTypeInTheAPI(t *testing.T) {
	var exported []types.Object
	named, seen := map[types.Type]bool{}, map[types.Type]bool{}
	for _, p := range publicPackages(t) {
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				exported = append(exported, object)
				if _, isType := object.(*types.TypeName); isType {
					named[types.Unalias(object.Type())] = true
				}
			}
		}
	}
	var visit func(types.Object, types.Type)
	visit = func(from types.Object, typ types.Type) {
		typ = types.Unalias(typ)
		n, isNamed := typ.(*types.Named)
		if seen[typ] || isNamed && (n.Obj().Pkg() == nil || !strings.HasPrefix(n.Obj().Pkg().Path(), module)) {
			return
		}
		seen[typ] = true
		if isNamed && !named[typ] {
			t.Errorf("%s.%s shows %s, which a caller cannot name", from.Pkg().Name(), from.Name(), typ)
		}
		for _, part := range partsOf(typ) {
			visit(from, part)
		}
	}
	for _, object := range exported {
		visit(object, object.Type())
	}
	if len(named) < 50 {
		t.Errorf("control: only %d types were found", len(named))
	}
}
