package plan

// Root is the file system that a sandbox takes its system folders from.
type Root struct {
	// Dir is a folder of the host that no sandbox can write, such as an unpacked image. Empty means /.
	Dir string
	// Env is that system's own environment, such as its PATH. The host's has none but the policy's.
	Env []string
}

// HomeLabel ends the name of a link beside a home folder, which leads to its workspace.
const HomeLabel = ".workspace"
