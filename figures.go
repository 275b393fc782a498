package sable

import (
	"regexp"
	"slices"

	"github.com/sable/sable/internal/protocol/interp"
)

var namesPython = regexp.MustCompile(`\bi?python[0-9.]*\b|\.py\b`)

// addFigureHook gives a command or a shell script the start-up hook with which Python says that a
// picture was not shown. Only the drivers can show one, and a command's Python has no driver.
//
// env holds defaults, so a PYTHONPATH of the image's or the caller's stays as it is. A call whose
// words do not name Python gets nothing, since even a Makefile's `PYTHONPATH ?= src` would notice.
func (s *Sandbox) addFigureHook(env map[string]string, words ...string) {
	if slices.ContainsFunc(words, namesPython.MatchString) {
		env["PYTHONPATH"] = s.info.BackendConfig.Runtime + "/" + interp.FigureHook
	}
}
