package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// procFile reads a file of a process. It is empty once the process has gone.
func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

// procNumber reads the number after a key, as in "status".
func procNumber(pid int, name, key string) (n int) {
	_, rest, _ := strings.Cut(procFile(pid, name), "\n"+key+":")
	_, _ = fmt.Sscan(rest, &n) // a process that has gone counts as 0
	return n
}

func children(pid int) (pids []int) {
	tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, task := range tasks {
		for word := range strings.FieldsSeq(procFile(pid, "task/"+task.Name()+"/children")) {
			child, _ := strconv.Atoi(word)
			pids = append(pids, child)
		}
	}
	return pids
}

func descendants(pid int) (pids []int) {
	for _, child := range children(pid) {
		pids = append(append(pids, child), descendants(child)...)
	}
	return pids
}

func descends(pid, ancestor int) bool {
	for pid > 1 {
		if pid = procNumber(pid, "status", "PPid"); pid == ancestor {
			return true
		}
	}
	return false
}

// statFields returns those of a process's "stat" that follow its name.
func statFields(pid int) []string {
	stat := procFile(pid, "stat")
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

// startTime tells a process from a later one with its pid. It is empty once the process has ended.
func startTime(pid int) string {
	if fields := statFields(pid); len(fields) > 19 && fields[0] != "Z" {
		return fields[19]
	}
	return ""
}

// cpuTime adds up what processes, and the children that they have reaped, have used.
func cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		if fields := statFields(pid); len(fields) > 14 {
			for _, field := range fields[11:15] {
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * 10 * time.Millisecond
			}
		}
	}
	return total
}

// procSum adds up procNumber over processes. In "io", read_bytes are those not found in the page cache.
func procSum(pids []int, name, key string) (total int) {
	for _, pid := range pids {
		total += procNumber(pid, name, key)
	}
	return total
}

// descriptors lists what a process has open.
func descriptors(pid int) (targets []string) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, err := os.Readlink(filepath.Join(dir, entry.Name())); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// cgroupsOf lists the cgroups that a server has made, since it holds each open.
func cgroupsOf(pid int) []string {
	return slices.DeleteFunc(descriptors(pid), func(target string) bool {
		return !strings.HasPrefix(target, "/sys/fs/cgroup/") || !strings.HasPrefix(filepath.Base(target), "mitten-")
	})
}

func loadAverage() string {
	text, _ := os.ReadFile("/proc/loadavg")
	first, _, _ := strings.Cut(string(text), " ")
	return first
}
