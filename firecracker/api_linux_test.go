package firecracker

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/base/errdefs"
)

const accepted = "HTTP/1.1 204 \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n\r\n"

// exchange returns the requests that are made of an API with these answers.
func exchange(answers io.Reader) (string, error) {
	var sent bytes.Buffer
	err := configure(struct {
		io.Reader
		io.Writer
	}{answers, &sent}, &vm.Machine{MemoryMiB: 512, CPUs: 3, CommandLine: "quiet", Disks: []vm.Disk{{File: "image"}, {File: "copies", Writable: true}}})
	lines := ""
	for requests := bufio.NewReader(&sent); ; {
		r, end := http.ReadRequest(requests)
		if end != nil {
			return lines, err
		}
		body, _ := io.ReadAll(r.Body)
		lines += r.Method + " " + r.URL.Path + " " + string(body) + "\n"
	}
}

// Firecracker 1.16 accepts these. None adds a network device or the metadata service.
func TestRequests(t *testing.T) {
	const want = `PUT /machine-config {"mem_size_mib":512,"smt":false,"vcpu_count":3}
PUT /boot-source {"boot_args":"quiet","initrd_path":"initrd","kernel_image_path":"kernel"}
PUT /vsock {"guest_cid":3,"uds_path":"vsock"}
PUT /drives/image {"drive_id":"image","is_read_only":true,"is_root_device":false,"path_on_host":"image"}
PUT /drives/copies {"drive_id":"copies","is_read_only":false,"is_root_device":false,"path_on_host":"copies"}
PUT /actions {"action_type":"InstanceStart"}
`
	if got, err := exchange(strings.NewReader(strings.Repeat(accepted, 6))); got != want || err != nil {
		t.Errorf("got %v after\n%s", err, got)
	}
}

func TestARefusalStopsTheStart(t *testing.T) {
	for answer, want := range map[string]string{
		"HTTP/1.1 400 \r\n\r\n" + `{"fault_message":"no \u001b[2Jkernel"}`: "[2Jkernel",
		"HTTP/1.1 500 Broken\r\n\r\nnot JSON":                              "/boot-source: 500 Broken",
	} {
		got, err := exchange(strings.NewReader(accepted + answer))
		if !errors.Is(err, errdefs.ErrUnavailable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\x1b") || strings.Count(got, "PUT") != 2 {
			t.Errorf("got %q after\n%s", err, got)
		}
	}
}

func TestAnswersAreBounded(t *testing.T) {
	long := strings.NewReader("HTTP/1.1 204 \r\nServer: " + strings.Repeat("x", 1<<20))
	if _, err := exchange(long); err == nil || long.Size()-int64(long.Len()) > maxAnswers {
		t.Errorf("got %v with %d bytes unread", err, long.Len())
	}
}
