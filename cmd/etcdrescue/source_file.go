package main

import (
	"errors"
	"fmt"
	"math"
	"os"

	"filippo.io/age"
	"github.com/dustin/go-humanize"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// openFile opens a snapshot in any wrapping, a data folder or a kine database. It leaves the checksum to the caller.
func (s *session) openFile(path string) (*etcdstore.File, error) {
	database, err := s.findDatabase(path, false)
	if err != nil {
		return nil, err
	}
	database.WillVerify = s.willVerify
	file, err := database.Open(s.ctx)
	if err != nil {
		return nil, err
	}
	s.closeLater(file)
	if !database.Kine && !file.HasChecksum() {
		s.sayf("note: %s has no checksum, like a copy of a member's database, which may trail its WAL and lack the last writes", database.Name)
	}
	return file, nil
}

// openVerifiedFile is openFile for a snapshot whose content will be trusted.
func (s *session) openVerifiedFile(path string) (*etcdstore.File, error) {
	s.willVerify = true
	file, err := s.openFile(path)
	s.willVerify = false
	if err != nil {
		return nil, err
	}
	return file, file.Verify(s.ctx)
}

// needEtcdFile is for a command that hands file.Path() to etcd.
func needEtcdFile(file *etcdstore.File) error {
	if file.Path() == "" {
		return kineIsNoEtcdFile()
	}
	return nil
}

func kineIsNoEtcdFile() error {
	return withHint(errors.New("this needs etcd's own kind of database, and the file is kine's SQLite"),
		"the look commands read it with --snapshot, and `etcdrescue restore --from` takes objects out of it")
}

// unpackDamaged gives the path of the bare database in a backup that may not open. It is valid until the command ends.
func (s *session) unpackDamaged(path string) (string, error) {
	database, err := s.findDatabase(path, true)
	if err != nil {
		return "", err
	}
	if database.Kine {
		return "", kineIsNoEtcdFile()
	}
	if database.Damage != nil {
		s.sayf("warning: %s: %v; using what came before that", database.Name, database.Damage)
	}
	return database.Path, nil
}

func (s *session) findDatabase(path string, damaged bool) (*unpack.Database, error) {
	switch {
	case path == "":
		return nil, usagef("the snapshot's path is empty")
	case path == "-" && isTerminal(os.Stdin):
		return nil, usagef("- stands for standard input, which is a terminal: pipe the snapshot in")
	}
	limit, err := humanize.ParseBytes(s.String("unpack-limit"))
	if err != nil || limit == 0 || limit > math.MaxInt64 {
		return nil, usagef("--unpack-limit takes a size such as 32GiB, not %q", s.String("unpack-limit"))
	}
	options := unpack.Options{Limit: int64(limit), Stdin: os.Stdin, Damaged: damaged}
	for _, name := range s.StringSlice("identity") {
		identities, err := readAgeIdentities(name)
		if err != nil {
			return nil, err
		}
		options.Identities = append(options.Identities, identities...)
	}
	s.busy("reading " + path)
	database, err := unpack.Find(s.ctx, path, options)
	if err != nil {
		return nil, err
	}
	s.closeLater(database)
	return database, nil
}

func readAgeIdentities(path string) ([]age.Identity, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading --identity: %w", err)
	}
	defer func() { _ = file.Close() }()
	identities, err := age.ParseIdentities(file)
	if err != nil {
		// The library's words may quote a line of the file.
		return nil, withHint(fmt.Errorf("%s is not a file of age identities, as age-keygen writes", path),
			"for a passphrase, an SSH key or a plugin, pipe the snapshot through `age --decrypt` and give - as the file")
	}
	return identities, nil
}

// fileHint is the next step after an error from a source.
func fileHint(err error) string {
	switch {
	case errors.Is(err, etcdstore.ErrInUse):
		return "read that member with --endpoints, or take a copy with `etcdrescue snapshot save`"
	case errors.Is(err, etcdstore.ErrDamaged), errors.Is(err, etcdstore.ErrTruncated), errors.Is(err, etcdstore.ErrChecksum):
		return "use another copy, or recover what is intact with `etcdrescue snapshot salvage FILE NEW`"
	case errors.Is(err, etcdstore.ErrVanished):
		return "wait until nothing writes to the file, or copy it to a sound disk, and run this again"
	case errors.Is(err, kine.ErrDamaged):
		return "use another copy, or recover what is intact with `sqlite3 FILE .recover | sqlite3 NEW`"
	case errors.Is(err, etcdstore.ErrLoginNeeded):
		return "give --user, or a client certificate whose common name is a user"
	case errors.Is(err, etcdstore.ErrKine):
		return kineHint
	case errors.Is(err, unpack.ErrTooLarge):
		return "if it really is that large, raise --unpack-limit"
	case errors.Is(err, unpack.ErrNoRoom):
		return "set TMPDIR to a folder on a disk with more room"
	case errors.Is(err, unpack.ErrIdentity):
		return "give its private key with --identity FILE, or pipe it through `age --decrypt` and give - as the file"
	case errors.Is(err, unpack.ErrSeveral):
		return "give the one you mean by itself"
	case errors.Is(err, unpack.ErrDelta):
		return "use the Full-* snapshot before it, or apply the deltas with `etcdbrctl restore` and give the data folder that it writes"
	case errors.Is(err, unpack.ErrDqlite):
		return "use kubectl, or MicroK8s's own `microk8s dbctl` and dqlite shell"
	case errors.Is(err, registry.ErrNoCipher):
		return "give the API server's file with --encryption-config"
	case errors.Is(err, atrest.ErrNotInUse):
		return "also give the file that the API server runs with now: --encryption-config repeats"
	}
	return ""
}
