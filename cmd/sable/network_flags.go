package main

import (
	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/amount"
)

func registerNetwork(flags *pflag.FlagSet, network *sable.Network) {
	flags.StringArrayVar(&network.AllowHosts, "allow-host", nil,
		"let the code reach `HOST[:PORT]`: a name, *.DOMAIN, an address, a CIDR, @pypi, @npm or @github; no port means 80 and 443 (default no network)")
	flags.StringArrayVar(&network.AddHosts, "add-host", nil, "pin a name to an address, private ones included, as `NAME:IP`; the name still needs --allow-host")
	flags.StringArrayVar(&network.Secrets, "secret", nil,
		"`NAME@HOST[,header=HEADER]`: the code sees a placeholder in $NAME, which becomes this shell's $NAME in Authorization or HEADER on HTTPS requests to HOST")
	flags.Var(countValue(&network.MaxConnections), "max-connections", "network connections open at once (default 128)")
	flags.Var(value[int64]{&network.MaxTraffic, "size", amount.Traffic}, "max-traffic", "network bytes sent and received, or unlimited (default 10g)")
}
