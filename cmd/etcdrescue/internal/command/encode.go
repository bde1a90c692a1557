package command

import (
	"context"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

var encodeLimit = inputLimit{8 << 20, "give one manifest; by default etcd takes no value over 1.5 MiB"}

type encodeOptions struct {
	input    inputOptions
	encoding registry.Encoding
	etcdKey  string
}

func encodeCommand(g *globalOptions) *cli.Command {
	o := &encodeOptions{}
	return &cli.Command{
		Name: "encode", Category: cmdline.GroupLook, Usage: "turn a manifest into the bytes that an API server would store", ArgsUsage: "[FILE]",
		Description: "It reads YAML or JSON from a file or standard input, and changes nothing in etcd. To change an object, use\n" +
			"`edit`, which keeps a backup and the fields that this build does not know.\n\nExamples:\n" +
			"  etcdrescue encode pod.yaml > pod.bin",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "encoding", Usage: "`ENCODING`: protobuf, json or cbor", DefaultText: "the API server's choice", Destination: (*string)(&o.encoding)},
			&cli.StringFlag{Name: "etcd-key", Usage: "encrypt for this `KEY`, as the encryption configuration says", Destination: &o.etcdKey},
		},
		Action: g.lookAction(o),
	}
}

func (o *encodeOptions) Complete(args arguments) error {
	switch o.encoding {
	case "", registry.Protobuf, registry.JSON, registry.CBOR:
		return o.input.complete(args)
	}
	return exit.Usagef("--encoding takes protobuf, json or cbor, not %q", o.encoding)
}

func (o *encodeOptions) Run(ctx context.Context, env *environment) error {
	manifest, err := o.input.read(encodeLimit)
	if err != nil {
		return err
	}
	value, err := inspect.Encode(manifest, o.encoding)
	if err != nil {
		return err
	}
	store, err := env.emptyStore(ctx)
	if err != nil {
		return err
	}
	if _, isObject := store.Layout.Parse(o.etcdKey); store.Cipher != nil && !isObject {
		return exit.WithHint(exit.Usagef("encrypting needs the object's key in etcd"), "give --etcd-key, and --prefix unless it is %s", registry.DefaultPrefix)
	}
	stored, err := store.Seal(ctx, o.etcdKey, value)
	if err != nil {
		return err
	}
	if terminal.IsTerminal(os.Stdout) {
		env.out.Note("bytes are escaped on a terminal; redirect the output to keep them exact")
	}
	_, err = env.out.Verbatim().Write(stored)
	return err
}
