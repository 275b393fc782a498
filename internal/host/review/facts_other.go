//go:build !linux && !darwin

package review

import "io/fs"

func factsOf(info fs.FileInfo) facts {
	return facts{stamp: stamp{MTime: info.ModTime().UnixNano()}, stored: info.Size()}
}
