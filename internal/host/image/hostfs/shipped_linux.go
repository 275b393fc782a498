package hostfs

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// shipped is the digests of all the files of the installed packages.
type shipped struct {
	digests map[[md5.Size]byte]struct{} // the start of each
	hashes  map[int]hash.Hash           // those that were used, by the size of a digest
}

// databases are those of dpkg, pacman, apk and rpm. Each has one of its marks, which changes with every installation.
var databases = []struct {
	marks []string
	read  func(s *shipped, ctx context.Context, root, mark string) error
}{
	{[]string{"/var/lib/dpkg/status"}, (*shipped).readDpkg},
	{[]string{"/var/lib/pacman/local"}, (*shipped).readPacman},
	{[]string{"/lib/apk/db/installed", "/usr/lib/apk/db/installed"}, (*shipped).readApk},
	{[]string{"/usr/lib/sysimage/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/Packages.db", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"}, (*shipped).readRPM},
}

// readShipped adds the marks to watched. After an error the result is good, but may lack some.
func readShipped(ctx context.Context, root string, watched stamps) (s *shipped, err error) {
	s = &shipped{digests: map[[md5.Size]byte]struct{}{}, hashes: map[int]hash.Hash{}}
	for _, db := range databases {
		for _, mark := range db.marks {
			if watched.add(root + mark) {
				err = errors.Join(err, db.read(s, ctx, root, root+mark))
				break
			}
		}
	}
	return s, err
}

func (s *shipped) add(digest []byte) {
	if s.hashes[len(digest)] == nil {
		newHash := map[int]func() hash.Hash{md5.Size: md5.New, sha1.Size: sha1.New, sha256.Size: sha256.New}[len(digest)]
		if newHash == nil {
			return
		}
		s.hashes[len(digest)] = newHash()
	}
	s.digests[[md5.Size]byte(digest)] = struct{}{}
}

func (s *shipped) addHex(text []byte) {
	var room [sha256.Size]byte
	if digest, err := hex.AppendDecode(room[:0], text); err == nil {
		s.add(digest)
	}
}

func (s *shipped) knows(h hash.Hash) bool {
	_, ok := s.digests[[md5.Size]byte(h.Sum(nil))]
	return ok
}

func (s *shipped) has(content []byte) bool {
	for _, h := range s.hashes {
		h.Reset()
		h.Write(content)
		if s.knows(h) {
			return true
		}
	}
	return false
}

// startOf returns all of content if that was shipped, else the shipped file to which lines have been added, or else nil.
func (s *shipped) startOf(content []byte) (start []byte) {
	const shortest = 128 // a line such as #!/bin/sh may be the whole of some other file
	if s.has(content) {
		return content
	}
	for _, h := range s.hashes {
		h.Reset()
		end := 0
		for line := range bytes.Lines(content) {
			h.Write(line)
			if end += len(line); end >= max(shortest, len(start)) && s.knows(h) {
				start = content[:end]
			}
		}
	}
	return start
}

// readDpkg takes the lines " /PATH DIGEST" of the status file, which are for files in /etc, and each package's "DIGEST  PATH".
func (s *shipped) readDpkg(_ context.Context, _, status string) error {
	text, err := os.ReadFile(status)
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte(" /")) {
			for word := range bytes.FieldsSeq(line) {
				s.addHex(word)
			}
		}
	}
	return errors.Join(err, eachFile(filepath.Dir(status)+"/info/*.md5sums", func(text []byte) error {
		for line := range bytes.Lines(text) {
			digest, _, _ := bytes.Cut(line, []byte(" "))
			s.addHex(digest)
		}
		return nil
	}))
}

func (s *shipped) readPacman(_ context.Context, _, local string) error {
	return eachFile(local+"/*/mtree", func(packed []byte) error {
		unpacked, err := gzip.NewReader(bytes.NewReader(packed))
		if err != nil {
			return err
		}
		text, err := io.ReadAll(unpacked)
		for word := range bytes.FieldsSeq(text) {
			if digest, ok := bytes.CutPrefix(word, []byte("sha256digest=")); ok {
				s.addHex(digest)
			}
		}
		return err
	})
}

// readApk takes the lines "Z:Q1BASE64". Q1 stands for SHA-1, and Q2 for SHA-256.
func (s *shipped) readApk(_ context.Context, _, installed string) error {
	text, err := os.ReadFile(installed)
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte("Z:Q1")) || bytes.HasPrefix(line, []byte("Z:Q2")) {
			if digest, err := base64.StdEncoding.AppendDecode(nil, line[4:]); err == nil {
				s.add(digest)
			}
		}
	}
	return err
}

// readRPM asks the machine's own rpm, since its database has three formats.
func (s *shipped) readRPM(ctx context.Context, root, mark string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	rpm := exec.CommandContext(ctx, root+"/usr/bin/rpm", "--dbpath", filepath.Dir(mark), "--query", "--all", "--nodigest", "--nosignature", "--queryformat", `[%{FILEDIGESTS}\n]`)
	rpm.Env, rpm.Dir = []string{"HOME=/nonexistent"}, "/" // a user's macros can run programs
	text, err := rpm.Output()
	for digest := range bytes.FieldsSeq(text) {
		s.addHex(digest)
	}
	if errors.Is(err, os.ErrNotExist) { // an image can have the database without the program
		return nil
	}
	return err
}

func eachFile(pattern string, take func([]byte) error) error {
	names, err := filepath.Glob(pattern)
	for _, name := range names {
		text, failed := os.ReadFile(name)
		if failed == nil {
			failed = take(text)
		}
		err = errors.Join(err, failed)
	}
	return err
}
