package server

import "connectrpc.com/connect"

const maxLabels, maxLabelKey, maxLabelValue = 64, 128, 1024

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return status(connect.CodeInvalidArgument, "a session has at most %d labels", maxLabels)
	}
	for key, value := range labels {
		if key == "" || len(key) > maxLabelKey || len(value) > maxLabelValue {
			return status(connect.CodeInvalidArgument, "the label %.40q needs a key of 1 to %d bytes, and a value of at most %d", key, maxLabelKey, maxLabelValue)
		}
	}
	return nil
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, want := range wanted {
		if value, has := labels[key]; !has || value != want {
			return false
		}
	}
	return true
}
