package fileops

import (
	"cmp"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// An owner is one of an image's users, with their group.
type owner struct{ uid, gid int }

// take gives it a name in a folder, or with no name the open file. A nil owner takes nothing.
func (o *owner) take(fd int, name string) error {
	if o == nil {
		return nil
	}
	return unix.Fchownat(fd, name, o.uid, o.gid, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}

// account gives nothing for no name.
func (s *Server) account(name string) (_ *owner, home string, _ error) {
	if name == "" {
		return nil, "", nil
	} else if s.Accounts == nil {
		return nil, "", failure(Invalid, "cannot act for %.80q: this sandbox has one user", name).hint("other users need an image, which has only root unless mitten doctor finds real users").is(unix.EINVAL)
	}
	uid, gid, home, err := s.Accounts.Find(name)
	if err != nil {
		return nil, "", failure(Invalid, "cannot act for %.80q: %v", name, err).is(unix.EINVAL)
	}
	return &owner{uid, gid}, cmp.Or(home, "/"), nil
}

// ownerAt returns who is to own what a request makes at a canonical path.
func (s *Server) ownerAt(r Request, file string) (*owner, error) {
	o, _, err := s.account(r.Account)
	if o == nil || s.Accounts.OnHost(file) {
		return nil, err
	}
	return o, nil
}

// detail fills in the owners and the links' targets of a reply's nodes.
func (s *Server) detail(p *place, op Op, reply Reply) {
	if len(reply.Nodes)+len(reply.Events) == 0 {
		return
	}
	var users, groups map[int]string
	if s.Accounts != nil {
		users, groups = s.Accounts.Names()
	}
	const longest = 32 // as for useradd
	fill := func(n *Node, file string) {
		if s.Accounts != nil || n.uid != unix.Geteuid() {
			n.Owner, n.Group = cmp.Or(users[n.uid], strconv.Itoa(n.uid)), cmp.Or(groups[n.gid], strconv.Itoa(n.gid))
			n.Owner, n.Group = n.Owner[:min(len(n.Owner), longest)], n.Group[:min(len(n.Group), longest)]
		}
		if n.Mode&unix.S_IFMT != unix.S_IFLNK {
			return
		}
		if target, err := s.resolve(file, lookup{}); err == nil {
			if target.last().err == nil {
				n.Target = target.last().stat.Mode
			}
			target.close()
		}
	}
	folder := p.path()
	if op == Stat {
		folder = path.Dir(folder)
	}
	for i := range reply.Nodes {
		fill(&reply.Nodes[i], join(folder, string(reply.Nodes[i].Name)))
	}
	for _, e := range reply.Events {
		if e.Node != nil {
			fill(e.Node, join(folder, string(e.Name)))
		}
	}
}
