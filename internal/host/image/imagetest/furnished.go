package imagetest

import v1 "github.com/google/go-containerregistry/pkg/v1"

// Furnished returns an image with a shell, with files in the folders that scratch space covers, and with files that are only root's.
func Furnished() v1.Image {
	return Image(Shell(), Tar(
		"0755 1000:1000 workspace/", "0644 1000:1000 workspace/own=own\n", "workspace/roots=roots\n", "0600 0:0 workspace/key=secret\n",
		"0755 1000:1000 workspace/src/", "0755 1000:1000 workspace/src/run=#!/bin/sh\necho ran\n", "workspace/fixed/", "workspace/fixed/a=a\n",
		"0700 0:0 workspace/closed/", "workspace/closed/key=secret\n", "workspace/link -> src/run", "0644 1000:1000 workspace/same => workspace/own",
		"home/", "0755 1000:1000 home/user/", "0644 1000:1000 home/user/.profile=profile\n", "1777 0:0 tmp/", "0666 0:0 tmp/shared=shared\n",
		"0711 0:0 tmp/run-only=secret\n", "etc/", "0640 0:42 etc/shadow=secret\n",
	))
}

// FurnishedProbe prints FurnishedAnswer in a sandbox of that image. It changes only /workspace/own, /workspace/src/new and files outside the workspace.
const (
	FurnishedProbe = `cd /workspace; echo * src/*; ./link
		for f in own same roots fixed/a key closed/key ~/.profile /tmp/shared /tmp/run-only /etc/shadow; do read -r line <$f && echo $line; done 2>/dev/null
		for f in own roots src/new fixed/new ~/.profile /tmp/shared; do echo more >>$f && echo wrote $f; done 2>/dev/null`
	FurnishedAnswer = "closed fixed key link own roots same src src/run\nran\nown\nown\nroots\na\nprofile\nshared\n" +
		"wrote own\nwrote src/new\nwrote /home/user/.profile\nwrote /tmp/shared\n"
)
