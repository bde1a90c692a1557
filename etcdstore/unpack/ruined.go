package unpack

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

var (
	// backupName matches a database's endings, with any wrappings, and the names that distributions give their backups.
	backupName = regexp.MustCompile(`\.(db|snap|snapshot|backup|bak)(\.(gz|zst|zip|age|bz2|xz|lz4|gpg|tar|tgz))*$` +
		`|_etcd\.zip$|^(etcd-snapshot|on-demand)-.+-[0-9]{9,}(\.zip)?$|^Full-[0-9]+-[0-9]+-[0-9]+`)
	numbers = regexp.MustCompile(`[0-9]+`)
)

// IsRuinedBackup tells a backup that went wrong from an unrelated file, such as a README, where neither holds a database.
// It goes by the file's name, also beside the names of the sound backups in its folder, and by a start of zeros.
func IsRuinedBackup(path string, sound []string) bool {
	shape := func(path string) string { return numbers.ReplaceAllString(filepath.Base(path), "0") }
	likeASibling := slices.ContainsFunc(sound, func(sibling string) bool { return shape(sibling) == shape(path) })
	return likeASibling || backupName.MatchString(filepath.Base(path)) || startsWithZeros(path)
}

var (
	// besideBackups matches what k3s, RKE2 and kOps keep beside their backups, and notes that people leave.
	besideBackups = regexp.MustCompile(`/\.metadata/|(\.meta|\.json|\.ya?ml|\.txt|\.md|\.sha256)$|/backups/etcd/[a-z]+/control/`)
	// otherEtcd matches the backups of the other etcd clusters that kOps runs.
	otherEtcd = regexp.MustCompile(`/backups/etcd/(events|cilium)(/|$)`)
)

// IsBesideBackups reports whether a file that was found under a folder is known by its name to be no backup of the cluster.
func IsBesideBackups(folder, path string) bool {
	return besideBackups.MatchString(path) || (otherEtcd.MatchString(path) && !otherEtcd.MatchString(folder))
}

func startsWithZeros(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	start := make([]byte, 4096)
	_, err = io.ReadFull(file, start)
	return err == nil && bytes.Count(start, []byte{0}) == len(start)
}
