package gate

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// Locks and shared mappings work among the sandbox's processes, but the host's do not see them. SQLite on both
// sides of one database would corrupt it. So while the code has a journal there, the gate holds SQLite's own lock on the host.

const errDatabase refusal = "a program outside the sandbox has that SQLite database open, and both cannot write it at once"

// databaseOf returns the database that a file of SQLite's belongs to, going by its name.
func databaseOf(rel string) (string, bool) {
	for _, suffix := range []string{"-journal", "-wal", "-shm"} {
		if database, ok := strings.CutSuffix(rel, suffix); ok {
			return database, true
		}
	}
	return "", false
}

// claimDatabase is called before a file of the host's is made, written or removed.
func (f *folder) claimDatabase(e *entry) error {
	const lockOffset, lockBytes, most = 1 << 30, 512, 256
	database, ok := databaseOf(e.Path)
	if !ok || f.databases[database] != nil || len(f.databases) == most {
		return nil
	}
	main, err := f.at(database)
	if err != nil || !main.isFile() || !f.isLive(&main) {
		return nil //nolint:nilerr // then the name means nothing
	}
	file, err := f.openEntry(&main, true)
	if err != nil {
		return nil //nolint:nilerr // nor can the code write it
	}
	err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: lockOffset, Len: lockBytes})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		file.Close()
		return errDatabase
	}
	f.databases[database] = file
	return nil
}

// releaseDatabase is called after a file of the host's is removed.
func (f *folder) releaseDatabase(rel string) {
	if database, ok := databaseOf(rel); ok && f.databases[database] != nil && !strings.HasSuffix(rel, "-shm") {
		f.databases[database].Close()
		delete(f.databases, database)
	}
}

// releaseDatabases is called when no process of the code's is left.
func (f *folder) releaseDatabases() {
	for _, file := range f.databases {
		file.Close()
	}
	clear(f.databases)
}
