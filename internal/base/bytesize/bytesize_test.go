package bytesize

import (
	"math"
	"testing"
)

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0B", 1023: "1023B", 1024: "1KiB", 3 << 19: "1.5MiB", 1234567: "1.177MiB", -1 << 30: "-1GiB", math.MaxInt64: "8EiB", math.MinInt64: "-8EiB",
	} {
		if got := Format(bytes); got != want {
			t.Errorf("Format(%d) = %q, want %q", bytes, got, want)
		}
	}
}
