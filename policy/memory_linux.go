package policy

import "syscall"

func machineMemory() Size {
	var info syscall.Sysinfo_t
	if err := syscall.Sysinfo(&info); err != nil {
		// Zero would mean no limit, so assume a small machine.
		return 4 * GiB
	}
	return Size(info.Totalram) * Size(info.Unit)
}
