package substitute

import "testing"

func TestRedact(t *testing.T) {
	const same = "(the same)"
	for _, c := range [][3]string{
		{".npmrc", "\ufeff//r/:_authToken=S\r\nregistry=https://r/\r\n", "\ufeff\r\nregistry=https://r/\r\n"},
		{".npmrc", "_auth = S\r//r/:_password=\"S\"\nkey=S\n\"_authToken\"=S\n; _authToken=S\n", "\r\n\n\n\n"},
		{".npmrc", "@a:registry=https://u:S@r/@a\nproxy=http://S@p:1 # _auth=S\n", "@a:registry=https://r/@a\nproxy=http://p:1\n"},
		{".npmrc", "//r/:_authToken=${T}\nregistry=https://u:${P}@r\nalways-auth=true\nkeyfile=k\n@tokens:registry=https://r\n# a token is needed\n", same},
		{".npmrc", "//r/:_authToken=S${T}\n//r/:_authToken=${T} ;S\n", "\n//r/:_authToken=${T} ;S\n"},
		{".npmrc", "\xff\xfe_\x00a\x00", ""},
		{".yarnrc.yml", "npmScopes:\r\n  tokens:\r\n    npmAuthToken: S\r\n    npmAlwaysAuth: true\r\n", "npmScopes:\r\n  tokens:\r\n    npmAuthToken: \"\"\r\n    npmAlwaysAuth: true\r\n"},
		{".yarnrc.yml", "npmAuthIdent: >-\n  u:S\n\n  S\nnodeLinker: pnp\n# npmAuthToken: S\n", "npmAuthIdent: \"\"\nnodeLinker: pnp\n\n"},
		{".yarnrc.yml", "npmScopes: {a: {\"npmAuthToken\": 'S,S', b: 1}, c: {npmAuthToken: S}}\n", "npmScopes: {a: {\"npmAuthToken\": \"\", b: 1}, c: {npmAuthToken: \"\"}}\n"},
		{".yarnrc.yml", "npmAuthToken: \"${T:-S}\"\nhttpProxy: http://u:S@p\n", "npmAuthToken: \"\"\nhttpProxy: http://p\n"},
		{".yarnrc.yml", "npmAuthToken: \"${T-}\" # set it\nnpmAlwaysAuth: true\n", same},
		{".yarnrc.yml", "x: &t S\nnpmAuthToken: *t\n", ""},
		{"config", "[remote \"o\"]\r\n\turl = https://u:\\\r\nS@h/r\r\n\tfetch = +refs/heads/token:refs/x\r\n", "[remote \"o\"]\r\n\turl = \"https://h/r\"\r\n\tfetch = +refs/heads/token:refs/x\r\n"},
		{"config", "[url \"https://S@h/\"] insteadOf = https://h/?private_token=S\n", "[url \"https://h/\"] insteadof = \"https://h/\"\n"},
		{"config", "[http \"https://h\"]\nextraHeader = X: S\n[sendemail]\nsmtpPass=S\n[imap]\npass=S\n[github]\ntoken=S\n", "[http \"https://h\"]\n\n[sendemail]\n\n[imap]\n\n[github]\n\n"},
		{"config", "[credential]\nhelper = \"!f() { echo S; }; f\"\nhelper = store\n#url = https://S@h\n", "[credential]\n\nhelper = store\n\n"},
		{"config", "[alias]\nci = !curl -H 'Authorization: S' h\n[a]\nb = \"S\n", "[alias]\n\n[a]\n"},
		{"config", "[remote \"token\"]\nurl = git@h:r\npushurl = ssh://git@h/r\n[user]\nemail = a@b\nsigningKey = K\n", same},
	} {
		want := c[2]
		if want == same {
			want = c[1]
		}
		if got := string(redact(c[0], []byte(c[1]))); got != want {
			t.Errorf("%s with %q:\n got %q\nwant %q", c[0], c[1], got, want)
		}
	}
}
