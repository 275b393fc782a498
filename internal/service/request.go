package service

import (
	"bytes"
	"cmp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
)

// What one request may carry.
const (
	maxFiles      = 1000
	maxEnvBytes   = 1 << 20
	maxLabels     = 32
	maxLabelBytes = 256
)

func checkSetup(setup *api.Setup) error {
	return cmp.Or(checkEnv(setup.Env), checkLabels(setup.Labels), checkFiles(setup.Files))
}

func checkEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		size += len(name) + len(value)
	}
	if size > maxEnvBytes {
		return fault.Invalidf("env is larger than %d MiB; pass such data in a file", maxEnvBytes>>20)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	for name, value := range labels {
		if len(labels) > maxLabels || max(len(name), len(value)) > maxLabelBytes {
			return fault.Invalidf("there are too many labels, or one is too long; give up to %d, with names and values of up to %d bytes", maxLabels, maxLabelBytes)
		}
	}
	return nil
}

func checkFiles(files []api.File) error {
	if len(files) > maxFiles {
		return fault.Invalidf("the request has %d files, and %d is the most; send an archive and unpack it", len(files), maxFiles)
	}
	for _, f := range files {
		if f.Content != "" && len(f.ContentBase64) > 0 {
			return fault.Invalidf("%.100q has both content and content_base64; give one", f.Path)
		}
	}
	return nil
}

func codeOf(source *api.Source, out Output) (sable.Code, error) {
	options, err := optionsOf(source.Input, source.Workdir, source.Collect, out)
	return sable.Code{Source: source.Code, Language: source.Language, Args: source.Args, Rich: true, Options: options}, err
}

func optionsOf(input api.Input, dir string, collect []string, out Output) (sable.Options, error) {
	options := sable.Options{Dir: dir, Collect: collect, Stdout: out.Stdout, Stderr: out.Stderr}
	stdin, err := either("stdin", input.Stdin, input.StdinBase64)
	if len(stdin) > 0 {
		options.Stdin = bytes.NewReader(stdin)
	}
	return options, err
}

// either returns the bytes of a field that has a base64 twin.
func either(field, text string, raw []byte) ([]byte, error) {
	switch {
	case len(raw) == 0:
		return []byte(text), nil
	case text != "":
		return nil, fault.Invalidf("both %s and %[1]s_base64 were given; give one", field)
	}
	return raw, nil
}
