package registry

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
)

// download is a blob as one stream, however many requests it takes. After a break
// it asks the registry again for the rest, so a token or a redirect that has
// expired is renewed. Its last read fails unless the digest of the whole is right.
type download struct {
	ctx  context.Context
	repo *repository
	blob v1.Descriptor

	body     io.ReadCloser // nil between requests
	offset   int64         // of the next byte
	sum      hash.Hash     // of the bytes before it
	noRanges bool          // the registry has answered a range with something else
	end      error         // what each further read returns
}

// open streams a blob. It asks only the registry, never a URL that the manifest names.
func (r *repository) open(ctx context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
	sum, err := v1.Hasher(blob.Digest.Algorithm)
	if err != nil {
		return nil, errdefs.Invalidf("its manifest is damaged (%w); rebuild the image", err)
	}
	return &download{ctx: ctx, repo: r, blob: blob, sum: sum}, nil
}

// Read starts a new count of tries at each call, so a download that makes progress is never given up.
func (d *download) Read(p []byte) (int, error) {
	if d.end != nil {
		return 0, d.end
	}
	n, err := withRetries(d.ctx, func() (int, error) { return d.readOnce(p) })
	if _, refused := errors.AsType[*transport.Error](err); refused {
		d.end = d.repo.explain(err)
	} else if err != nil {
		d.end = errdefs.Unavailablef("a download stopped after %d of %d bytes and could not be resumed (%w); try again", d.offset, d.blob.Size, err)
	}
	if n == 0 {
		return 0, d.end
	}
	return n, nil
}

// readOnce returns an error only if it read nothing. It sets end when there is no more to ask for.
func (d *download) readOnce(p []byte) (int, error) {
	if d.body == nil {
		if err := d.request(); err != nil {
			return 0, err
		}
	}
	n, err := d.body.Read(p)
	d.offset += int64(n)
	d.sum.Write(p[:n])
	if d.offset > d.blob.Size {
		d.end = errdefs.Invalidf("a blob is larger than its manifest says; the image is damaged at its source")
		return 0, nil
	}
	if err == nil {
		return n, nil
	}
	d.Close()
	switch {
	case hex.EncodeToString(d.sum.Sum(nil)) == d.blob.Digest.Hex:
		d.end = io.EOF
	case d.offset == d.blob.Size:
		d.end = errdefs.Unavailablef("a download does not have the checksum %s, so it is damaged; try again", d.blob.Digest)
	case n == 0:
		return 0, broken(err)
	}
	return n, nil
}

// request leaves body at offset.
func (d *download) request() error {
	name := d.repo.name
	address := url.URL{Scheme: name.Scheme(), Host: name.RegistryStr(), Path: "/v2/" + name.RepositoryStr() + "/blobs/" + d.blob.Digest.String()}
	request, err := http.NewRequestWithContext(d.ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept-Encoding", "identity") // a range counts the bytes as they are stored
	ranged := d.offset > 0 && !d.noRanges
	if ranged {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", d.offset, d.blob.Size-1))
	}
	response, err := d.repo.client.Do(request)
	if err != nil {
		err = errors.Unwrap(err) // without the URL, which after a redirect holds a signature
		if _, unreachable := errors.AsType[*net.OpError](err); unreachable {
			return broken(err) // it sent the manifest, so it may be back soon
		}
		return err
	}
	d.body = response.Body
	start, known := startOf(response)
	switch {
	case known && start <= d.offset: // a registry that ignores ranges sends the start again
		if _, err = io.CopyN(io.Discard, d.body, d.offset-start); err == nil {
			return nil
		}
		err = broken(err)
	case ranged && (response.StatusCode == http.StatusPartialContent || response.StatusCode == http.StatusRequestedRangeNotSatisfiable):
		d.noRanges = true
		err = broken(errors.New("the registry did not send the range that was asked for"))
	default:
		err = transport.CheckError(response, http.StatusOK)
		if seconds, invalid := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); invalid == nil && isTransient(err) {
			err = retry.After(time.Duration(seconds)*time.Second, err)
		}
	}
	d.Close()
	return err
}

// startOf returns the offset in the blob at which an answer's body starts.
func startOf(response *http.Response) (start int64, known bool) {
	if response.StatusCode != http.StatusPartialContent {
		return 0, response.StatusCode == http.StatusOK
	}
	_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-", &start)
	return start, err == nil && start >= 0
}

// broken marks a failure as one to retry. An early end must not pass for the end of the blob.
func broken(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return brokenError{err}
}

// Close ends the current request.
func (d *download) Close() error {
	if d.body != nil {
		d.body.Close()
		d.body = nil
	}
	return nil
}
