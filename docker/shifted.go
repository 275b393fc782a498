package docker

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// Where a container's root is the machine's, the code gets other ids, and the image's files must have them too. The
// API cannot map a container's ids, so Sable has the daemon keep a copy of the image with every owner shifted.

const (
	// shift is the id of such a sandbox's root. Its range lies above those of subuid, of systemd's containers and of the other back ends.
	shift = 0x7f00_0000
	// shiftedName is on a host that cannot exist, so no pull gives an image of that name. Its tag is the source's id.
	shiftedName = "sable.invalid/shifted-v1"
	labelSource = "sable.source"
	// keptShifted is how many copies stay beyond their first hour, and a container's use.
	keptShifted = 8
)

// shifting holds a channel for each copy that this process is making, so that its sandboxes wait for one another.
var shifting sync.Map

// shiftedImage returns the id of the image's copy, which it makes if the daemon has none.
func (in *instance) shiftedImage(ctx context.Context) (string, error) {
	d, ref := in.daemon, shiftedName+":"+strings.TrimPrefix(in.image.id, "sha256:")
	for {
		found, err := d.inspectImage(ctx, ref)
		if !cerrdefs.IsNotFound(err) {
			return found.id, d.failure("look up the image", err)
		}
		done := make(chan struct{})
		other, busy := shifting.LoadOrStore(d.host+ref, done)
		if !busy {
			defer close(done)
			defer shifting.Delete(d.host + ref)
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	fmt.Fprintf(in.plan.Progress, "sable: copying %s for a writable root, once\n", in.plan.Image)
	if err := in.importShifted(ctx, ref); err != nil {
		return "", err
	}
	d.pruneShifted(ctx)
	found, err := d.inspectImage(ctx, ref)
	return found.id, d.failure("look up the image's copy", err)
}

// importShifted streams the image's files out of the daemon and back in.
func (in *instance) importShifted(ctx context.Context, ref string) (err error) {
	name, removeHelper := in.claimHelper()
	defer func() { err = errors.Join(err, removeHelper()) }()
	d := in.daemon
	if err := d.createHelper(ctx, name, &in.image, map[string]string{labelSandbox: in.plan.ID}); err != nil {
		return d.failure("read the image", err)
	}
	files, err := d.streams.ContainerExport(ctx, name, client.ContainerExportOptions{})
	if err != nil {
		return d.failure("read the image", err)
	}
	defer files.Close()
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(shiftArchive(w, files)) }() // an error breaks the request off, so no part of an image is kept
	progress, err := d.streams.ImageImport(ctx, client.ImageImportSource{Source: r, SourceName: "-"}, ref, client.ImageImportOptions{
		Changes: []string{"LABEL " + labelCache + "=shifted", "LABEL " + labelSource + "=" + in.image.id},
	})
	if err == nil {
		defer progress.Close()
		err = firstError(progress)
	}
	if err != nil && strings.Contains(err.Error(), "chown") { // only the text tells that the daemon lacks those ids
		return in.cannotEnclose(err.Error())
	}
	return d.failure("copy the image", err)
}

// firstError reads the daemon's messages to their end.
func firstError(messages io.Reader) error {
	for decoder := json.NewDecoder(io.LimitReader(messages, maxAnswer)); ; {
		var message jsonstream.Message
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.Error != nil:
			return message.Error
		}
	}
}

// shiftArchive copies a root's archive without its devices. Whatever a set-id bit or a capability in it gives, it gives to shifted ids.
func shiftArchive(to io.Writer, from io.Reader) error {
	buffered := bufio.NewWriterSize(to, 1<<20)
	in, out, buf := tar.NewReader(from), tar.NewWriter(buffered), make([]byte, 256<<10)
	for {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(out.Close(), buffered.Flush())
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock {
			continue
		}
		err = out.WriteHeader(&tar.Header{
			Format: tar.FormatPAX, Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Size: h.Size, Mode: h.Mode, ModTime: h.ModTime,
			Uid: shiftID(h.Uid), Gid: shiftID(h.Gid), PAXRecords: shiftAttributes(h.PAXRecords),
		})
		if err == nil {
			_, err = io.CopyBuffer(out, struct{ io.Reader }{in}, buf)
		}
		if err != nil {
			return err
		}
	}
}

func shiftID(id int) int {
	if id < 0 || id >= enclosemsg.IDs {
		id = protocol.Nobody
	}
	return shift + id
}

// shiftAttributes leaves out an access control list, which names ids of its own. A daemon exports none.
func shiftAttributes(records map[string]string) map[string]string {
	const prefix = "SCHILY.xattr."
	// A file's capabilities are a revision and flags, and the sets. The third revision adds the root for whom they hold.
	const second, withoutRoot, revision = 2, 20, 3
	kept := map[string]string{}
	for key, value := range records {
		switch name, isAttribute := strings.CutPrefix(key, prefix); {
		case !isAttribute || !protocol.IsImageAttribute(name):
		case strings.HasPrefix(name, "user."):
			kept[key] = value
		case name == protocol.FileCapabilities && len(value) >= withoutRoot && value[revision] >= second:
			capabilities := binary.LittleEndian.AppendUint32([]byte(value[:withoutRoot]), shift)
			capabilities[revision] = second + 1
			kept[key] = string(capabilities)
		}
	}
	return kept
}

// pruneShifted removes the copies whose source is gone, and the oldest of the rest. The daemon keeps one that a
// container uses, and what else it fails to remove waits for the next time.
func (d *daemon) pruneShifted(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	copies, _ := d.api.ImageList(ctx, client.ImageListOptions{Filters: client.Filters{}.Add("label", labelCache+"=shifted")})
	slices.SortFunc(copies.Items, func(a, b image.Summary) int { return cmp.Compare(b.Created, a.Created) })
	for i, found := range copies.Items {
		// An image that somebody has built on a copy has its labels too.
		isOurs := !slices.ContainsFunc(found.RepoTags, func(tag string) bool { return !strings.HasPrefix(tag, shiftedName+":") && tag != "<none>:<none>" })
		isOld := d.now().Sub(time.Unix(found.Created, 0)) > neverStarted
		_, err := d.inspectImage(ctx, found.Labels[labelSource])
		if isOurs && (cerrdefs.IsNotFound(err) || isOld && i >= keptShifted) {
			_, _ = d.api.ImageRemove(ctx, found.ID, client.ImageRemoveOptions{})
		}
	}
}
