description: Remote storage for ccache
packages: [redis-server]
