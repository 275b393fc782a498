package egresstest

// Client is a real program that fetches from Content.
type Client struct {
	Name string
	// Needs is a shell line that succeeds where the program is installed.
	Needs string
	// Script prints Greeting, given the site in $URL, and writes only to the
	// working directory and the home folder.
	Script string
}

// Clients lists programs that honour proxy variables and programs that do not.
func Clients() []Client {
	return []Client{
		{"curl", "command -v curl", `curl -fsS "$URL/hello"`},
		{"curl without the proxy", "command -v curl", `curl -fsS --noproxy '*' "$URL/hello"`},
		{"urllib", "command -v python3",
			`python3 -c 'import os, urllib.request as u; print(u.urlopen(os.environ["URL"] + "/hello").read().decode())'`},
		{"fetch", "command -v node", `node -e 'fetch(process.env.URL + "/hello").then(r => r.text()).then(console.log)'`},
		{"git", "command -v git", `git clone -q "$URL/repo.git" && cat repo/greeting`},
		{"pip", `python3 -c 'import pip'`,
			`host=${URL#*://}; case $URL in http:*) plain="--trusted-host $host";; esac
			python3 -m pip install -q --force-reinstall --disable-pip-version-check --retries 0 --index-url "$URL/simple/" $plain tiny &&
			python3 -c 'import tiny; print(tiny.greeting)'`},
		{"npm", "command -v npm",
			`npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 --registry "$URL/npm/" tiny >&2 &&
			node -p 'require("tiny")'`},
	}
}
