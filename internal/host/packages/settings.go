package packages

import "strings"

// Settings are those of the user's configuration that decide which releases are
// installed and which of their code runs. Each is NAME=VALUE, in the order in which
// the installer is to take them. They are part of a package layer's key, so a package layer that was
// installed without one is not given to a user who has it. Where the index is, is not among them.
type Settings []string

// FindSettings reads them for one kind of installer. venv is the folder of the --python
// environment, or "". writable lists the host paths in which a sandbox may have left links.
func FindSettings(kind Kind, venv string, writable []string) (Settings, error) {
	if kind == NPM {
		return npmSettings()
	}
	return pipSettings(venv, writable)
}

// Names returns the name of each setting, once.
func (s Settings) Names() (names []string) {
	for _, setting := range s {
		name, _, _ := strings.Cut(setting, "=")
		names = append(names, name)
	}
	return sorted(names)
}
