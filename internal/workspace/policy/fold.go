package policy

import (
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Fold returns one spelling for all those of a name or path that some file system takes for the same.
func Fold(name string) string {
	name = fold(name)
	if strings.ContainsAny(name, `:\`) || strings.HasSuffix(name, " ") || strings.HasSuffix(name, ".") && strings.Trim(name, ".") != "" {
		return foldWindows(name)
	}
	return name
}

// ligatures fold to several letters.
var ligatures = map[rune]string{'ß': "ss", 'ẞ': "ss", 'ﬀ': "ff", 'ﬁ': "fi", 'ﬂ': "fl", 'ﬃ': "ffi", 'ﬄ': "ffl", 'ﬅ': "st", 'ﬆ': "st"}

// fold drops case, and the invisible characters that HFS+ and ext4 ignore.
func fold(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(name)
	}
	var folded strings.Builder
	for _, r := range name {
		if letters, ok := ligatures[r]; ok {
			folded.WriteString(letters)
		} else if !unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			folded.WriteRune(unicode.ToLower(unicode.ToUpper(r)))
		}
	}
	return folded.String()
}

// foldWindows drops what NTFS ignores at the end of a name: a stream's name, dots and spaces.
func foldWindows(name string) string {
	dir, base := "", name
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		dir, base = name[:i+1], name[i+1:]
	}
	short, _, _ := strings.Cut(base, ":")
	if short = strings.TrimRight(short, ". "); short == "" {
		return name
	}
	return dir + short
}

// IsDotGit reports whether git, on some system, takes a name for .git.
func IsDotGit(name string) bool { return isDotGit(Fold(name)) }

func isDotGit(folded string) bool {
	if strings.Contains(folded, `\`) {
		for part := range strings.SplitSeq(folded, `\`) {
			if IsDotGit(part) {
				return true
			}
		}
	}
	return folded == ".git" || folded == "git~1"
}

func slashes(hostPath string) string { return filepath.ToSlash(hostPath) }
