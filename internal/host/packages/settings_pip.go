package packages

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/host/mounts"
)

var (
	// pipSwitches are off unless they are set.
	pipSwitches = []string{"require-hashes", "no-deps", "prefer-binary", "pre", "check-build-dependencies"}
	// pipFilters add up: pip applies the value of each section in turn, and then the variable's.
	pipFilters = []string{"only-binary", "no-binary", "only-final", "all-releases"}
	// venvSettings are taken from a venv's pip.conf. A sandbox may have written that, but these can only forbid.
	venvSettings = []string{"uploaded-prior-to", "require-hashes", "only-binary", "only-final"}
)

func pipSettings(venv string, writable []string) (settings Settings, err error) {
	own, err := venvConfig(venv)
	if err != nil {
		return nil, err
	}
	entries, err := pipEntries()
	if err != nil {
		return nil, err
	}
	entries = append(own, entries...)
	for _, e := range entries {
		if slices.Contains(pipFilters, e.name) {
			settings = append(settings, e.name+"="+strings.Join(strings.Fields(e.value), ","))
		}
	}
	config := lastValues(entries)
	for _, name := range pipSwitches {
		if value := config[name]; isTrue(value) {
			settings = append(settings, name+"=1")
		} else if value != "" && !isFalse(value) {
			return nil, errdefs.Invalidf("pip's %s is %s; set it to true or false", name, quoted(value))
		}
	}
	if value := config["uploaded-prior-to"]; value != "" {
		if value, err = uploadCutoff(value); err != nil {
			return nil, err
		}
		settings = append(settings, "uploaded-prior-to="+value)
	}
	for _, name := range []string{"constraint", "build-constraint"} {
		lines, err := readConstraints(name, strings.Fields(config[name]), writable)
		if err != nil {
			return nil, err
		}
		for _, line := range lines {
			settings = append(settings, name+"="+line)
		}
	}
	return settings, nil
}

func venvConfig(venv string) ([]entry, error) {
	if venv == "" {
		return nil, nil
	}
	file := filepath.Join(venv, "pip.conf")
	data, err := mounts.ReadWithin(file, venv, maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, errdefs.Invalidf("cannot read %s: %w; make it a readable file, or remove it", quoted(file), err)
	}
	sections := newSections()
	sections.read(textfile.Decode(data))
	return slices.DeleteFunc(sections.entries(), func(e entry) bool { return !slices.Contains(venvSettings, e.name) }), nil
}

var days = pattern(`^P\d+D$`)

// uploadCutoff gives a time its zone, since the installer's sandbox is not in this machine's.
func uploadCutoff(value string) (string, error) {
	if days().MatchString(value) {
		return value, nil
	}
	for _, date := range []string{"2006-01-02", "20060102"} {
		for _, clock := range []string{"", "T15", "T15:04", "T15:04:05", "T1504", "T150405"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
				if t, err := time.ParseInLocation(date+clock+zone, strings.Replace(value, " ", "T", 1), time.Local); err == nil {
					return t.UTC().Format("2006-01-02T15:04:05-07:00"), nil
				}
			}
		}
	}
	return "", errdefs.Invalidf("pip's uploaded-prior-to is %s; give a time such as 2026-01-31T00:00:00Z, or a number of days such as P7D", quoted(value))
}

// readConstraints returns the lines of the files that a setting names. The installer fetches a URL itself.
func readConstraints(setting string, files, writable []string) ([]string, error) {
	var set Set
	r := reader{writable: writable}
	for _, file := range files {
		var err error
		switch {
		case hasLogin().MatchString(file):
			err = errdefs.Invalidf("its URL %w", errLogin)
		case bareURL().MatchString(file):
			set.Constraints = append(set.Constraints, "--constraint "+file)
		default:
			err = r.read(&set, &set.Constraints, expandHome(strings.TrimPrefix(file, "file://")), "")
		}
		if err != nil {
			return nil, errdefs.Invalidf("cannot apply pip's %s: %w", setting, err)
		}
	}
	return append(set.Constraints, set.Pip...), nil
}
