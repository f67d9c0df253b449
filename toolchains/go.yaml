description: Go; cgo uses the compiler of the build
packages: [go-nocgo]
