package vm

import (
	"io"
	"os"
	"time"

	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/protocol/setup"
)

// The names of files in the monitor's working directory.
const (
	KernelFile = "kernel"
	InitrdFile = "initrd"
)

// Monitor describes the program that runs a VM.
type Monitor struct {
	Name   string
	Kernel string // as the user named it, or empty
	// BootTimeout, if not 0, replaces the default.
	BootTimeout time.Duration
	Emulated    bool
	// Unfiltered is for a build whose seccomp filter allows everything.
	Unfiltered bool
	// Needs are the host's files and folders that the monitor must see, besides the host image.
	Needs []string
	// Transport is vmmsg.Serial or vmmsg.Vsock, and Drivers are the modules for it.
	Transport string
	Drivers   []string
	// KernelArgs tell the kernel which devices this monitor has.
	KernelArgs []string
	// Describe fills in how the monitor is started.
	Describe func(*Machine, *setup.Monitor) (Connect, error)
}

// Connect starts the VM in a running monitor, and returns its stream. It must not wait past the monitor's end.
type Connect func(ended <-chan struct{}) (*os.File, error)

// Machine is what a monitor is to run.
type Machine struct {
	ID          string
	MemoryMiB   int64
	CPUs        int
	CommandLine string
	Disks       []Disk

	in   *launcher.Instance
	kept []io.Closer
}

// Disk is a file in the monitor's working directory.
type Disk struct {
	File     string
	Writable bool
}

// Pass takes f, and returns its descriptor for a setup.Monitor.
func (m *Machine) Pass(f *os.File) int { return m.in.Pass(f) }

// Keep closes c with the sandbox.
func (m *Machine) Keep(c io.Closer) { m.kept = append(m.kept, c) }
