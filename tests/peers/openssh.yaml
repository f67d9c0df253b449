description: A real ssh server and client, for tests on loopback
packages: [openssh]
