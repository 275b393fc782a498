package firecracker

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// maxAnswers bounds all that is read from Firecracker's API.
const maxAnswers = 64 << 10

// request is a PUT.
type request struct {
	path string
	body map[string]any
}

// requests describe the machine, which has no network device, and start it.
func requests(machine *vm.Machine) []request {
	const guestAddress = 3 // the lowest; only this Firecracker sees it
	all := []request{
		{"/machine-config", map[string]any{"vcpu_count": machine.CPUs, "mem_size_mib": machine.MemoryMiB, "smt": false}},
		{"/boot-source", map[string]any{"kernel_image_path": vm.KernelFile, "initrd_path": vm.InitrdFile, "boot_args": machine.CommandLine}},
		{"/vsock", map[string]any{"guest_cid": guestAddress, "uds_path": vsockSocket}},
	}
	for _, disk := range machine.Disks {
		all = append(all, request{"/drives/" + disk.File, map[string]any{
			"drive_id": disk.File, "path_on_host": disk.File, "is_root_device": false, "is_read_only": !disk.Writable,
		}})
	}
	return append(all, request{"/actions", map[string]any{"action_type": "InstanceStart"}})
}

// configure makes the requests over one connection to the API.
func configure(api io.ReadWriter, machine *vm.Machine) error {
	answers := bufio.NewReader(io.LimitReader(api, maxAnswers))
	for _, r := range requests(machine) {
		if err := r.put(api, answers); err != nil {
			return err
		}
	}
	return nil
}

func (r request) put(api io.Writer, answers *bufio.Reader) error {
	body, _ := json.Marshal(r.body) // its types cannot fail
	request, err := http.NewRequest(http.MethodPut, "http://localhost"+r.path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if err := request.Write(api); err != nil {
		return err
	}
	answer, err := http.ReadResponse(answers, request)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusNoContent {
		return nil
	}
	refusal := struct {
		Message string `json:"fault_message"`
	}{answer.Status}
	_ = json.NewDecoder(answer.Body).Decode(&refusal) // or else the status must do
	return errdefs.Unavailablef("Firecracker refused PUT %s: %s; check that it is release 1.8 or later, and that KVM works here", r.path, termsafe.Line(refusal.Message, 400))
}
