package plan

// Found is what a workspace holds that a sandbox is kept from reading. Its paths are absolute.
type Found struct {
	// Files are the secret files, and Configs the git configs that hold a credential.
	Files, Configs []string
	// Missed says where secret files may have been overlooked, if anywhere.
	Missed string
}
