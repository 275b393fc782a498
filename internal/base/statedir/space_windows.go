package statedir

import "golang.org/x/sys/windows"

func measure(path string) (Space, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Space{}, err
	}
	var free, total uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	return Space{Free: int64(free), Total: int64(total)}, err
}
