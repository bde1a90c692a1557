package survey

import (
	"cmp"
	"encoding/json"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// These patterns do not match the path of the kubelet's folder itself, which may be a link, or be mounted elsewhere in another process's view.
// A driver may mount a volume anywhere below the folder that the kubelet gives it, as Ceph RBD does.
var (
	podMount     = regexp.MustCompile(`/pods/([^/]+)/(?:volumes|volume-subpaths|volumeDevices)/[^/]+/.+$`)
	deviceMount  = regexp.MustCompile(`/plugins/kubernetes\.io/csi/volumeDevices/(?:publish/[^/]+|[^/]+/dev)/([^/]+)$`)
	stagingMount = regexp.MustCompile(`/plugins/kubernetes\.io/.+$`)

	// Each gives the two parts of the folder in which the kubelet keeps a CSI volume's name.
	namedMounts = []*regexp.Regexp{
		regexp.MustCompile(`^(.*/volumes/kubernetes\.io~csi/)([^/]+)/mount(?:/|$)`),
		regexp.MustCompile(`^(.*/plugins/kubernetes\.io/csi/)([^/]+/[^/]+)/globalmount(?:/|$)`),
	}
	namedDevice = regexp.MustCompile(`^(.*/plugins/kubernetes\.io/csi/volumeDevices/)(?:(?:staging|publish)/)?([^/]+)`)
)

// mountTable is the mounts of one mount namespace, in the kernel's order.
type mountTable []*mountinfo.Info

func (s *survey) readMountTable(pid int) (mountTable, error) {
	file, err := os.Open(s.procPath(pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// leftover is a mount that no pod needs any more.
type leftover struct {
	*mountinfo.Info
	// tail is its path inside the kubelet's folder.
	tail   string
	report *node.Mount
}

func (s *survey) readMounts() {
	viewer := 1
	if s.report.Kubelet != nil {
		viewer = s.report.Kubelet.PID // some distributions give it a mount namespace of its own
	}
	table, err := s.readMountTable(viewer)
	if err != nil {
		s.gap("the mounts: %v", err)
		return
	}
	published := map[string]bool{}
	var nameless []string
	for _, info := range table.volumes() {
		mount, named := s.describeMount(info)
		if !named {
			nameless = append(nameless, mount.Path)
		}
		if uid := podOfMount(mount.Path); uid != "" {
			pod := s.pod(uid)
			pod.Mounts = append(pod.Mounts, mount)
			published[mount.UniqueName()] = true
		} else {
			s.report.Staged = append(s.report.Staged, mount)
		}
	}
	s.noteNameless(viewer, nameless)
	var leftovers []leftover
	for _, pod := range s.pods {
		for i := range pod.Mounts {
			if s.seesContainers && pod.Ran && pod.Idle() {
				leftovers = append(leftovers, table.leftover(&pod.Mounts[i]))
			}
		}
	}
	for i, mount := range s.report.Staged {
		if mount.Handle != "" && !published[mount.UniqueName()] {
			leftovers = append(leftovers, table.leftover(&s.report.Staged[i]))
		}
	}
	if len(leftovers) > 0 {
		s.findHolders(leftovers)
	}
}

// volumes lists the mounts that are the kubelet's, without what is mounted inside them.
func (t mountTable) volumes() mountTable {
	all := slices.DeleteFunc(slices.Clone(t), func(info *mountinfo.Info) bool { return tailOf(info.Mountpoint) == "" })
	mounted := map[string]bool{}
	for _, info := range all {
		mounted[info.Mountpoint] = true
	}
	return slices.DeleteFunc(all, func(info *mountinfo.Info) bool {
		for folder := path.Dir(info.Mountpoint); len(folder) > 1; folder = path.Dir(folder) {
			if mounted[folder] {
				return true
			}
		}
		return false
	})
}

// tailOf is a mount's path inside the kubelet's folder, or "" if it is none of the kubelet's.
func tailOf(mountpoint string) string {
	return cmp.Or(podMount.FindString(mountpoint), stagingMount.FindString(mountpoint))
}

// podOfMount gives the pod's UID, or "" for a volume that is staged for the node.
func podOfMount(mountpoint string) string {
	for _, pattern := range []*regexp.Regexp{podMount, deviceMount} {
		if match := pattern.FindStringSubmatch(mountpoint); match != nil {
			return match[1]
		}
	}
	return ""
}

// describeMount reports false for a CSI volume whose name it cannot find.
func (s *survey) describeMount(info *mountinfo.Info) (mount node.Mount, named bool) {
	mount = node.Mount{Path: info.Mountpoint, Type: info.FSType}
	folder := folderOfName(mount.Path)
	if folder == "" {
		return mount, !strings.Contains(mount.Path, "/plugins/kubernetes.io/csi/")
	}
	// The kubelet keeps this file beside the mount, on its own disk.
	var volume struct{ DriverName, VolumeHandle string }
	content, _ := os.ReadFile(s.path(folder, "vol_data.json"))
	_ = json.Unmarshal(content, &volume)
	mount.Driver = volume.DriverName
	mount.Handle = volume.VolumeHandle
	return mount, mount.Handle != ""
}

// folderOfName is where the kubelet keeps the name of the CSI volume at a mount point. It is empty for any other volume.
func folderOfName(mountpoint string) string {
	if match := namedDevice.FindStringSubmatch(mountpoint); match != nil {
		return path.Join(match[1], match[2], "data")
	}
	for _, pattern := range namedMounts {
		if match := pattern.FindStringSubmatch(mountpoint); match != nil {
			return path.Join(match[1], match[2])
		}
	}
	return ""
}

// noteNameless makes a gap of each such mount, as any volume may be mounted there. One that the kubelet has just taken away is none.
func (s *survey) noteNameless(viewer int, paths []string) {
	if len(paths) == 0 {
		return
	}
	now, err := s.readMountTable(viewer)
	for _, mountpoint := range paths {
		if err != nil || slices.ContainsFunc(now, func(info *mountinfo.Info) bool { return info.Mountpoint == mountpoint }) {
			s.gap("which CSI volume is mounted at %s", mountpoint)
		}
	}
}

// leftover finds a mount in the table, and fills in its Submounts, deepest first.
func (t mountTable) leftover(mount *node.Mount) leftover {
	l := leftover{Info: t.containing(mount.Path), tail: tailOf(mount.Path), report: mount}
	for _, info := range t {
		if strings.HasPrefix(info.Mountpoint, mount.Path+"/") {
			mount.Submounts = append(mount.Submounts, info.Mountpoint)
		}
	}
	slices.Sort(mount.Submounts)
	slices.Reverse(mount.Submounts)
	return l
}

// containing finds the mount that a path lies on, or nil.
func (t mountTable) containing(path string) (found *mountinfo.Info) {
	for _, info := range t {
		inside := strings.HasPrefix(path+"/", strings.TrimSuffix(info.Mountpoint, "/")+"/")
		if inside && (found == nil || len(info.Mountpoint) >= len(found.Mountpoint)) {
			found = info
		}
	}
	return found
}

// copies maps the mounts in this table whose use blocks an unmount: each leftover itself, and those to which its
// unmount would propagate. A private copy, such as a container's own view of its volume, blocks nothing.
func (t mountTable) copies(leftovers []leftover) map[int]*node.Mount {
	found := map[int]*node.Mount{}
	for _, info := range t {
		for _, l := range leftovers {
			if info.ID == l.ID {
				found[info.ID] = l.report
			} else if found[info.ID] == nil && info.Major == l.Major && info.Minor == l.Minor && strings.HasSuffix(info.Mountpoint, l.tail) && t.receivesUnmounts(info.Parent) {
				found[info.ID] = l.report
			}
		}
	}
	return found
}

func (t mountTable) receivesUnmounts(id int) bool {
	return slices.ContainsFunc(t, func(info *mountinfo.Info) bool {
		return info.ID == id && (strings.Contains(info.Optional, "shared:") || strings.Contains(info.Optional, "master:"))
	})
}
