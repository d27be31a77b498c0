package clustertest

import (
	"errors"
	"strings"
	"testing"
)

func TestADatabaseKeepsItsRowsThroughACrash(t *testing.T) {
	t.Parallel()
	server := NewPostgres(t)
	link := NewLink(t, server.Database(t))
	Query(t, link.URL, "CREATE TABLE kept AS SELECT 'row' AS word")
	server.Crash(t)
	if _, err := TryQuery(link.URL, "SELECT 1"); err == nil {
		t.Fatal("a stopped server answered")
	}
	server.Start(t)
	if !strings.Contains(string(tail(server.log())), "automatic recovery") {
		t.Error("the server had shut down cleanly")
	}

	link.Cut()
	if _, err := TryQuery(link.URL, "SELECT 1"); err == nil {
		t.Fatal("a query crossed a cut link")
	}
	link.Stall()
	answer := make(chan string, 1)
	go func() {
		word, _ := TryQuery(link.URL, "SELECT word FROM kept")
		answer <- word
	}()
	Eventually(t, func() error {
		if link.Held() == 0 {
			return errors.New("the link holds nothing back")
		}
		return nil
	})
	link.Resume()
	if word := <-answer; word != "row" {
		t.Errorf("got %q", word)
	}
}

func TestEachBucketIsNew(t *testing.T) {
	t.Parallel()
	if first, second := Objects(t), Objects(t); first == second {
		t.Errorf("both are %s", first)
	}
}
