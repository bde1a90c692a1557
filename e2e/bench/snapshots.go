//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"filippo.io/age"
)

// writing is a command that makes a new file in each round.
func writing(path string, before func() error, args ...string) command {
	return command{args: args, before: func() error { return errors.Join(os.RemoveAll(path), before()) }}
}

// redact also wants the base's incidents to be found in the result, and nothing among the healthy additions.
func (b *bench) redact(ctx context.Context, db database) (_ []line, err error) {
	redacted := db
	redacted.path = filepath.Join(b.dir, "redacted.db")
	defer func() { err = errors.Join(err, os.RemoveAll(redacted.path)) }()
	l, err := b.inTurn(ctx, timing("snapshot redact", "scan", 10),
		writing(redacted.path, db.cache, b.product, "snapshot", "redact", db.path, redacted.path), b.scan(db))
	if err != nil {
		return nil, err
	}
	for _, check := range []command{b.scan(redacted), {args: []string{b.etcd37().program("etcdutl"), "snapshot", "status", redacted.path}}} {
		if _, err := b.runOnce(ctx, check); err != nil {
			return nil, err
		}
	}
	l.maxMemory = 500 * megabyte
	return []line{l}, nil
}

// sealedSave also opens the sealed file, with the key that the save did not have.
func (b *bench) sealedSave(ctx context.Context, db database, release etcdRelease) (_ []line, err error) {
	e, err := b.restoreEtcd(ctx, db, release)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	key, plain, sealed := filepath.Join(e.dir, "key"), filepath.Join(e.dir, "plain.db"), filepath.Join(e.dir, "sealed.db.age")
	if err := errors.Join(os.WriteFile(key, []byte(identity.String()), 0o600), e.restart(ctx)); err != nil {
		return nil, err
	}
	// Whichever came first would otherwise pay for reading etcd's file from the disk.
	cache := database{path: filepath.Join(e.dir, "data", "member", "snap", "db")}.cache
	l, err := b.inTurn(ctx, timing("snapshot save, sealed", "the same in the clear", 1.5),
		writing(sealed, cache, b.product, "--endpoints", e.url, "snapshot", "save", sealed, "--recipient", identity.Recipient().String()),
		writing(plain, cache, b.product, "--endpoints", e.url, "snapshot", "save", plain))
	if err != nil {
		return nil, err
	}
	e.stop()
	opened := b.scan(database{path: sealed})
	opened.args = append(opened.args, "--identity", key)
	_, err = b.runOnce(ctx, opened)
	return []line{l}, err
}
