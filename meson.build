project('landfall', 'c', 'cpp',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'cpp_std=c++17', 'buildtype=release', 'warning_level=2', 'b_pie=true'])

cc = meson.get_compiler('c')
fs = import('fs')
add_project_arguments('-D_GNU_SOURCE', '-DLANDFALL_VERSION="@0@"'.format(meson.project_version()),
  language: ['c', 'cpp'])
add_project_arguments('-Wshadow', '-Wformat=2', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes',
  '-Wno-missing-field-initializers', language: 'c')

deps = [dependency('threads'), cc.find_library('m')]
foreach name : ['libmicrohttpd', 'gnutls', 'jansson', 'libjwt', 'libcrypto', 'simdjson', 'libpcre2-8', 'libidn2',
                'libcurl', 'libxml-2.0', 'sqlite3', 'zlib']
  deps += dependency(name, include_type: 'system')
endforeach
foreach feature, name : {'kafka': 'rdkafka', 'avro': 'avro-c', 'odbc': 'odbc'}
  found = dependency(name, required: get_option(feature), include_type: 'system')
  deps += found
  add_project_arguments('-DHAVE_@0@=@1@'.format(feature.to_upper(), found.found().to_int()), language: 'c')
endforeach

# While the tree is being laid down, sources are found by name and missing parts link as null.
sources = run_command('sh', '-c', 'find lib handlers server -name "*.c" -o -name "*.cpp" | grep -v server/main.c | sort', check: true).stdout().split()
assets = files(run_command('sh', '-c', 'find handlers -name "*.html" -o -name "*.css" -o -name "*.js" -o -name "*.svg" -o -name "*.json"', check: true).stdout().split())
add_project_arguments('-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()), language: 'c')
loose = ['-Wl,--warn-unresolved-symbols', '-Wl,--unresolved-symbols=ignore-all', '-no-pie']
core = static_library('landfall', sources, dependencies: deps)

if fs.exists('server/main.c')
  executable('landfall', 'server/main.c', link_whole: core, dependencies: deps, link_args: loose, pie: false, install: true)
endif

cmocka = dependency('cmocka', required: get_option('tests'))
foreach file : run_command('sh', '-c', 'find tests/unit -name "test_*.c"', check: true).stdout().split()
  test(fs.stem(file), executable(fs.stem(file), file, link_with: core, dependencies: [deps, cmocka], link_args: loose, pie: false, build_by_default: false))
endforeach
executable('store_tool', 'tests/unit/store_tool.c', link_with: core, dependencies: deps, link_args: loose, pie: false)
