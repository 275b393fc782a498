package interp

import (
	"path/filepath"
	"strings"
)

// LanguageOf returns the language that a script's extension names, and else Python.
func LanguageOf(file string) string {
	switch strings.ToLower(filepath.Ext(file)) {
	case ".js", ".mjs", ".cjs":
		return "javascript"
	case ".ts", ".mts", ".cts":
		return "typescript"
	case ".sh", ".bash":
		return "bash"
	}
	return "python"
}
