package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// hasOwnFilter reports whether the supervisor's child, the monitor, has added a seccomp filter to those that it inherited.
func hasOwnFilter(supervisor int) bool {
	inherited := filters(strconv.Itoa(supervisor))
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", supervisor))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if inherited >= 0 && filters(child) > inherited {
				return true
			}
		}
	}
	return false
}

// filters counts those of a process's first thread, or is -1.
func filters(pid string) int {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := strings.Cut(string(status), "\nSeccomp_filters:")
	count := -1
	_, _ = fmt.Sscan(rest, &count)
	return count
}
