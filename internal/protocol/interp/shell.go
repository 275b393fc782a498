package interp

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ShellCell returns the request with which a lasting shell runs source, which the sandbox has as file. defaults are
// variables that give way to the shell's own.
func ShellCell(file, source string, settings *Settings, defaults map[string]string) []byte {
	request := "__sable_cell=" + ShellWord(file) + "\n" + shellSettings(settings, defaults)
	if strings.Contains(source, "trap") { // looking for one takes a fork
		request += "__sable_traps=1\n"
	}
	return append([]byte(request), 0)
}

// ShellCopy returns what a copy of a lasting shell runs after it has taken on that shell's state.
func ShellCopy(settings *Settings, defaults map[string]string) []byte {
	return []byte("__sable_cell=1\n" + shellSettings(settings, defaults) + "[[ $__sable_cell ]] || builtin exit 1\n")
}

func shellSettings(settings *Settings, defaults map[string]string) string {
	var code strings.Builder
	each := func(format string, env map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			if isShellName(name) { // a shell passes on any other that it starts with, but cannot set one
				fmt.Fprintf(&code, format, name, ShellWord(env[name]))
			}
		}
	}
	each("__sable_differs %[1]s %[2]s && __sable_export %[1]s %[2]s\n", settings.Env)
	each("__sable_export %s %s\n", settings.Passing)
	each("__sable_default %s %s\n", defaults)
	if settings.Dir != "" {
		fmt.Fprintf(&code, "__sable_differs / %[1]s && __sable_cd %[1]s\n", ShellWord(settings.Dir))
	}
	return code.String()
}

func isShellName(name string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	return name != "" && strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"0123456789") == ""
}

// ShellWord quotes text as one word of a shell's.
func ShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
