package oidc

import (
	"crypto/sha256"
	"encoding/base32"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/server/token"
)

// admit decides, from verified claims, which user a person is and with which role.
func (p *Provider) admit(subject string, claims map[string]any) (server.Person, error) {
	c := p.config
	name, _ := claims[c.UserClaim].(string)
	person := server.Person{About: map[string]string{"subject": display.Ends(subject, 256), "name": display.Ends(name, 256)}}
	listed := func(people config.People) bool {
		return slices.Contains(people.Users, name) || slices.ContainsFunc(people.Groups, func(group string) bool { return holds(claims[c.GroupsClaim], group) })
	}
	switch verified := claims["email_verified"]; {
	case name == "":
		return person, denied("the provider gives no text in the claim %q: see serve.oidc.user_claim and serve.oidc.scopes", c.UserClaim)
	case c.UserClaim == "email" && verified != true && verified != "true":
		return person, denied("the provider has not verified the address %.100q: verify it there", name)
	case listed(c.Admins):
		person.Role = token.Admin
	case listed(c.Approvers):
		person.Role = token.Approver
	default:
		return person, denied("%.100q may not sign in: the operator can list that name, or a group of theirs, under serve.oidc.approvers", name)
	}
	if person.User = c.Accounts[subject]; person.User == "" {
		person.User = userOf(c.Issuer, subject, name)
	}
	return person, nil
}

// holds reports whether a claim is that group, or a list with it.
func holds(claim any, group string) bool {
	list, _ := claim.([]any)
	return claim == group || slices.Contains(list, any(group))
}

const (
	// digestLength base32 digits are 80 bits. With "_" and maxReadable, a name has 64 bytes at most.
	digestLength = 16
	maxReadable  = 47
)

// isDerived reports whether [userOf] could give that name to somebody.
func isDerived(user string) bool {
	digest := user[strings.LastIndex(user, "_")+1:]
	return digest != user && len(digest) == digestLength && strings.Trim(digest, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// userOf names a user by a claim that people can read, and a digest of the issuer and subject. Only the
// digest tells people apart: it is all that a person cannot choose, and that a provider never gives to another.
func userOf(issuer, subject, name string) string {
	readable := strings.TrimLeft(strings.Map(func(r rune) rune {
		switch {
		case 'A' <= r && r <= 'Z':
			return r - 'A' + 'a'
		case 'a' <= r && r <= 'z', '0' <= r && r <= '9', r == '.', r == '@':
			return r
		}
		return '-'
	}, name), ".-@")
	digest := sha256.Sum256([]byte(issuer + "\x00" + subject))
	return readable[:min(len(readable), maxReadable)] + "_" + strings.ToLower(base32.StdEncoding.EncodeToString(digest[:]))[:digestLength]
}
