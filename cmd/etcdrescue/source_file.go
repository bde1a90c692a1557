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

// openForEtcd opens a backup as a database that etcd can load, which for kine's SQLite is a temporary one.
func (s *session) openForEtcd(path string, verify bool) (*etcdstore.File, error) {
	opened, err := s.openPath(path, source.Config{WillVerify: verify})
	if err == nil && verify {
		err = opened.Verify(s.ctx)
	}
	if err != nil {
		return nil, err
	}
	return opened.EtcdFile(s.ctx)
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
		return "", withHint(errors.New("this needs etcd's own kind of database, and the file is kine's SQLite"), "%s", sqliteRecoverHint)
	}
	if database.Damage != nil {
		s.sayf("warning: %s: %v; using what came before that", database.Name, database.Damage)
	}
	return database.Path, nil
}
