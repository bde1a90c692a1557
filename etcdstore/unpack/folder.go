package unpack

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// MemberPlaces are where etcd, k3s, RKE2 and k0s keep a member's "snap" and "wal", seen from each folder above them.
var MemberPlaces = []string{"member", ".", "etcd/member", "db/etcd/member", "server/db/etcd/member"}

// usualPlaces are where a database is kept, seen from each folder above it: a member's, and then kine's.
var usualPlaces = func() (places []string) {
	for _, member := range MemberPlaces {
		places = append(places, filepath.Join(member, "snap", "db"))
	}
	return append(places, "db", "state.db", "db/state.db", "server/db/state.db")
}()

func (u *unpacker) fromFolder(dir string) (*Database, error) {
	name, err := databaseIn(dir)
	if err != nil {
		return nil, err
	}
	found, err := u.fromPath(filepath.Join(dir, name))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	found.Name = name
	return found, nil
}

// IsDataFolder tells a member's or a distribution's data folder from a folder of backups.
func IsDataFolder(dir string) bool {
	name, err := databaseIn(dir)
	return err == nil && slices.Contains(usualPlaces, name)
}

func databaseIn(dir string) (string, error) {
	isFile := func(name string) bool {
		info, err := os.Stat(filepath.Join(dir, name))
		// A member's folder is private. A denied permission must be reported as that, and not as a missing database.
		return (err == nil && info.Mode().IsRegular()) || errors.Is(err, os.ErrPermission)
	}
	for _, name := range usualPlaces {
		if isFile(name) {
			return name, nil
		}
	}
	if isFile("cluster.yaml") && isFile("info.yaml") {
		return "", ErrDqlite
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var names []string
	for _, entry := range entries {
		if !isFile(entry.Name()) {
			continue
		}
		kind, err := sniffFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return "", err
		}
		if kind == boltFormat || kind == sqliteFormat {
			names = append(names, entry.Name())
		}
	}
	switch len(names) {
	case 0:
		return "", fmt.Errorf("%w: it is a folder without member/snap/db, state.db or a bare database; to read a packed backup, name the file", etcdstore.ErrNotSnapshot)
	case 1:
		return names[0], nil
	}
	return "", several(names)
}

func sniffFile(path string) (format, error) {
	file, err := os.Open(path)
	if err != nil {
		return unknownFormat, err
	}
	defer func() { _ = file.Close() }()
	head, err := io.ReadAll(io.LimitReader(file, headSize))
	return sniff(head), err
}
