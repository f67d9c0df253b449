module txe-info

go 1.19
