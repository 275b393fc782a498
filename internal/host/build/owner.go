package build

import (
	"archive/tar"
	"bufio"
	"io"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

const maxAccountFile = 4 << 20

type owner struct{ uid, gid int }

// ownerIn reads USER[:GROUP] as Docker does for a file's owner. A number with no group stands for both.
func ownerIn(files Files, spelled string) (o owner, err error) {
	user, group, _ := strings.Cut(spelled, ":")
	if id, ok := parseID(user); ok {
		o = owner{id, id}
	} else if user != "" && user != "root" {
		if o, err = lookUp(files, "/etc/passwd", user); err != nil {
			return o, err
		}
	}
	if id, ok := parseID(group); ok || group == "root" {
		o.gid = id
	} else if group != "" {
		var found owner
		found, err = lookUp(files, "/etc/group", group)
		o.gid = found.uid
	}
	return o, err
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(id), true
}

// lookUp returns the third and fourth fields of the line for name. A group has only the first of those.
func lookUp(files Files, file, name string) (o owner, err error) {
	_, e, err := resolve(files, file)
	if err != nil {
		return o, err
	}
	if e != nil && e.Typeflag == tar.TypeReg {
		r, err := e.Open()
		if err != nil {
			return o, err
		}
		defer r.Close()
		lines := bufio.NewScanner(io.LimitReader(r, maxAccountFile))
		for lines.Buffer(nil, maxAccountFile); lines.Scan(); {
			if fields := strings.SplitN(lines.Text(), ":", 5); len(fields) > 3 && fields[0] == name {
				var ok bool
				o.gid, _ = parseID(fields[3])
				if o.uid, ok = parseID(fields[2]); ok {
					return o, nil
				}
			}
		}
	}
	return o, errdefs.Invalidf("the image's %s has no %.100q; add it in an earlier step, or give a number", file, name)
}
