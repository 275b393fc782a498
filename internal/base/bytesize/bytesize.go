// Package bytesize writes sizes for people to read.
package bytesize

import (
	"fmt"
	"math"
)

// Format rounds a size to four digits, as in 1.5MiB.
func Format(bytes int64) string {
	n, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for ; math.Abs(n) >= 1024; n /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.4g%s", n, units[0])
}
