package main

import (
	"cmp"
	"errors"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// openPath opens a snapshot in any wrapping, a data folder or a kine database. It leaves the checksum to the caller.
func (s *session) openPath(path string, config source.Config) (*source.Source, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	config.File = path
	return s.open(config)
}

// openVerified is openPath for a snapshot whose content will be trusted. beside may be nil.
func (s *session) openVerified(path string, beside *source.Source) (*source.Source, error) {
	opened, err := s.openPath(path, source.Config{WillVerify: true, Beside: beside})
	if err != nil {
		return nil, err
	}
	return opened, opened.Verify(s.ctx)
}

// openFile is openPath for a command that wants the database itself.
func (s *session) openFile(path string) (*etcdstore.File, error) {
	return fileOf(s.openPath(path, source.Config{}))
}

func (s *session) openVerifiedFile(path string) (*etcdstore.File, error) {
	return fileOf(s.openVerified(path, nil))
}

func fileOf(opened *source.Source, err error) (*etcdstore.File, error) {
	if err != nil {
		return nil, err
	}
	return opened.File, nil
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
	options, err := s.unpackOptions()
	if err = cmp.Or(checkPath(path), err); err != nil {
		return "", err
	}
	options.Damaged = true
	s.busy("reading " + path)
	database, err := unpack.Find(s.ctx, path, options)
	if err != nil {
		return "", err
	}
	s.closeLater(database)
	if database.Kine {
		return "", kineIsNoEtcdFile()
	}
	if database.Damage != nil {
		s.sayf("warning: %s: %v; using what came before that", database.Name, database.Damage)
	}
	return database.Path, nil
}
