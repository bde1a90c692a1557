package main

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

var encodeLimit = inputLimit{8 << 20, "give one manifest; by default etcd takes no value over 1.5 MiB"}

func encodeCommand() *cli.Command {
	return &cli.Command{
		Name: "encode", Category: groupLook, Usage: "turn a manifest into the bytes that an API server would store", ArgsUsage: "[FILE]",
		Description: "It reads YAML or JSON from a file or standard input, and changes nothing in etcd. To change an object, use\n" +
			"`edit`, which keeps a backup and the fields that this build does not know.\n\nExamples:\n" +
			"  etcdrescue encode pod.yaml > pod.bin",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "encoding", Usage: "`ENCODING`: protobuf, json or cbor", DefaultText: "the API server's choice"},
			&cli.StringFlag{Name: "etcd-key", Usage: "encrypt for this `KEY`, as the encryption configuration says"},
		},
		Action: action(runEncode),
	}
}

func runEncode(s *session) error {
	encoding := registry.Encoding(s.String("encoding"))
	switch encoding {
	case "", registry.Protobuf, registry.JSON, registry.CBOR:
	default:
		return usagef("--encoding takes protobuf, json or cbor, not %q", encoding)
	}
	manifest, err := s.readInput(encodeLimit)
	if err != nil {
		return err
	}
	value, err := inspect.Encode(manifest, encoding)
	if err != nil {
		return err
	}
	store, err := s.emptyStore()
	if err != nil {
		return err
	}
	if _, isObject := store.Layout.Parse(s.String("etcd-key")); store.Cipher != nil && !isObject {
		return withHint(usagef("encrypting needs the object's key in etcd"), "give --etcd-key, and --prefix unless it is %s", registry.DefaultPrefix)
	}
	stored, err := store.Seal(s.ctx, s.String("etcd-key"), value)
	if err != nil {
		return err
	}
	if isTerminal(os.Stdout) {
		s.sayf("note: bytes are escaped on a terminal; redirect the output to keep them exact")
	}
	_, err = s.verbatim().Write(stored)
	return err
}
