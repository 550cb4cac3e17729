// The bench family measures this program, and other MCP servers beside it, as child
// processes over real stdio. It works in a temporary folder, and in a database that
// the user names it touches only the scratch tables that it has made.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// percentile returns the value at a rank from 0 to 1.
func percentile(samples []float64, rank float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(rank*float64(len(samples)-1)+0.5)]
}

// peakMemory adds up the peak resident bytes of a process and its descendants. It is 0 off Linux.
func peakMemory(pid int) (bytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if _, peak, found := strings.Cut(string(status), "VmHWM:"); found {
		fmt.Sscan(peak, &bytes)
		bytes *= 1024
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, child := range strings.Fields(string(children)) {
			id, _ := strconv.Atoi(child)
			bytes += peakMemory(id)
		}
	}
	return bytes
}
