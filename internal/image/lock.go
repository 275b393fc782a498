package image

import (
	"context"
	"errors"
	"os"
	"time"
)

type lockMode int

const (
	shared    lockMode = 0
	exclusive lockMode = 1
	wait      lockMode = 2
)

var errLocked = errors.New("locked by another process")

// lockFile creates and locks a file, waiting for as long as ctx allows if mode
// has wait. Closing the file unlocks it.
func lockFile(ctx context.Context, path string, mode lockMode) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = flock(f, mode&^wait); mode&wait != 0 && errors.Is(err, errLocked); {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(20 * time.Millisecond):
			err = flock(f, mode&^wait)
		}
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}
