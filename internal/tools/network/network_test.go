package network

import "testing"

func TestTheDefinitionIsSmall(t *testing.T) {
	if tool := Tool(); len(tool.Description)+len(tool.Parameters) >= 600 {
		t.Errorf("it has %d bytes", len(tool.Description)+len(tool.Parameters))
	}
}
