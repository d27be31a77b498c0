package box

import "slices"

// A Kind of isolation, by what it can do. Other packages ask this, and never compare names.
type Kind struct {
	Name string
	// Mounts says that a sandbox has a file system of its own. It can then hide
	// secret files, show a path at another place, and keep users wholly apart.
	Mounts bool
	// Ports says that commands can listen on a port.
	Ports bool

	// Marks says that a change to a file can be traced to the command that made it, and not just to those that run.
	Marks bool
	// Layers says that a host folder can be lent beneath a private, writable layer.
	Layers bool
	// Users says that an image's users can be real, where the host has ids for them.
	Users bool

	strength int
}

// Kinds lists every kind, with the default first. Each has a case in Options.backend.
var Kinds = []Kind{
	{Name: "namespaces", strength: 1, Mounts: true, Ports: true, Marks: true, Layers: true, Users: true},
	{Name: "gvisor", strength: 2, Mounts: true, Ports: true},
	{Name: "microvm", strength: 3, Mounts: true, Ports: true},
	{Name: "landlock", strength: 0, Marks: true},
}

// KindNames lists their names.
func KindNames() (names []string) {
	for _, kind := range Kinds {
		names = append(names, kind.Name)
	}
	return names
}

// KindOf returns a kind by name. Any other name, such as "", gives the default.
func KindOf(name string) Kind { return Kinds[max(slices.Index(KindNames(), name), 0)] }

// WeakerThan reports whether k keeps fewer promises than the kind with that name.
func (k Kind) WeakerThan(name string) bool { return k.strength < KindOf(name).strength }

// LoweredBy reports whether a tool that asks for a kind would be less confined than under o.
func (o Options) LoweredBy(kind string) bool {
	if kind == "" || kind == o.Isolation {
		return false
	}
	if kind == "microvm" && o.MicroVM.Emulated() { // only the default kind's sandbox around QEMU then counts
		kind = ""
	}
	return KindOf(kind).WeakerThan(o.Isolation)
}
