package server

import (
	"testing"

	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// History has no content of a file that was only moved, so it must know that file again on another device.
func TestHistoryKnowsAFileOnceItsVolumeIsMountedAgain(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t)
	r := start(t, allowing(tiny))
	c := r.as("ann", token.Agent)
	c.open(&api.CreateSessionRequest{Name: "a", Image: tiny})
	c.sh("a", "echo one >first")
	moved := c.call(shell("a", "mv first second"))
	r.stop()

	c = startIn(t, r.State, allowing(tiny)).with(c.token)
	c.open(&api.CreateSessionRequest{Image: tiny}) // which takes the number that the first had
	c.sh("a", "echo two >>second")
	if undone := c.undo(&api.UndoRequest{Session: "a", Since: moved.Id}); !undone.Ok {
		t.Fatal(undone.Text)
	}
	c.want("a", "ls; cat first", "first\nhello.txt\none\n")
}

// Without root, an overlay forgets which of the image's files a changed one came from, and gives it another inode number.
func TestAChangeToAnImagesFileIsUndoneAfterARestart(t *testing.T) {
	t.Parallel()
	tiny := imagetest.Tiny(t, imagetest.File("app/other.txt", "other\n", 0o644), imagetest.File("app/linked.txt", "linked\n", 0o644))
	r := start(t, allowing(tiny))
	c := r.as("ann", token.Agent)
	c.open(&api.CreateSessionRequest{Name: "a", Image: tiny})
	c.sh("a", "ln linked.txt twin.txt")
	first := c.call(shell("a", "mv hello.txt moved.txt"))
	second := c.call(shell("a", "mv other.txt elsewhere.txt; mv linked.txt away.txt"))
	r.stop()

	c = startIn(t, r.State, allowing(tiny)).with(c.token)
	c.sh("a", "echo more >>moved.txt")
	if c.undo(&api.UndoRequest{Session: "a", Id: first.Id}).Ok {
		t.Fatal("control: a file that has changed since was moved back")
	}
	for _, request := range []*api.UndoRequest{{Session: "a", Id: second.Id}, {Session: "a", Since: first.Id}} {
		if undone := c.undo(request); !undone.Ok {
			t.Fatal(undone.Text)
		}
	}
	c.want("a", "ls; cat hello.txt other.txt; test linked.txt -ef twin.txt && cat linked.txt", "hello.txt\nlinked.txt\nother.txt\ntwin.txt\nhello\nother\nlinked\n")
}
