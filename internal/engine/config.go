package engine

// Container is what a container is created from. The names are the API's.
type Container struct {
	Image           string
	Entrypoint, Cmd []string
	Env             []string
	User            string
	Hostname        string
	WorkingDir      string
	Labels          map[string]string
	Healthcheck     struct{ Test []string }

	AttachStdin, AttachStdout, AttachStderr, OpenStdin, StdinOnce bool

	HostConfig HostConfig
}

// HostConfig is the part of a Container that does not come from an image.
type HostConfig struct {
	Runtime        string `json:",omitempty"`
	AutoRemove     bool
	Init           bool // false is sent too, or the daemon's default could take PID 1 from the guest
	ReadonlyRootfs bool
	NetworkMode    string
	IpcMode        string `json:",omitempty"`
	CgroupnsMode   string `json:",omitempty"`
	CapDrop        []string
	CapAdd         []string `json:",omitempty"`
	SecurityOpt    []string
	Sysctls        map[string]string `json:",omitempty"`
	LogConfig      struct{ Type string }

	Memory     int64 `json:",omitempty"`
	MemorySwap int64 `json:",omitempty"`
	CPUPeriod  int64 `json:"CpuPeriod,omitempty"`
	CPUQuota   int64 `json:"CpuQuota,omitempty"`
	PidsLimit  int   `json:",omitempty"`
	Ulimits    []Ulimit

	Tmpfs  map[string]string `json:",omitempty"`
	Mounts []Mount           `json:",omitempty"`
	// Binds, unlike Mounts, need no source until the container starts.
	Binds []string `json:",omitempty"`
}

// Ulimit is a resource limit of the container's first process.
type Ulimit struct {
	Name       string
	Soft, Hard int
}

// Mount is a bind mount, or a volume. A volume with no Source goes with its container.
type Mount struct {
	Type          string
	Source        string `json:",omitempty"`
	Target        string
	ReadOnly      bool           `json:",omitempty"`
	BindOptions   *BindOptions   `json:",omitempty"`
	VolumeOptions *VolumeOptions `json:",omitempty"`
}

// BindOptions belong to a bind mount.
type BindOptions struct {
	NonRecursive bool
}

// VolumeOptions belong to a volume.
type VolumeOptions struct {
	NoCopy bool // an empty volume is not filled from the image
	Labels map[string]string
}
