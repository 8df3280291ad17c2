project('landfall', 'c', 'cpp',
  version: '0.2.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'cpp_std=c++17', 'buildtype=release', 'warning_level=2', 'b_pie=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DLANDFALL_VERSION="@0@"'.format(meson.project_version()),
  '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()), language: ['c', 'cpp'])
add_project_arguments('-Wshadow', '-Wformat=2', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes',
  '-Wno-missing-field-initializers', language: 'c')

if get_option('buildtype') == 'release'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', cc.get_supported_arguments(
    '-fstack-protector-strong', '-fstack-clash-protection', '-fcf-protection'), language: ['c', 'cpp'])
  add_project_link_arguments('-Wl,-z,relro', '-Wl,-z,now', '-Wl,-z,noexecstack', language: ['c', 'cpp'])
endif
if get_option('fuzzers')
  sanitizers = ['-fsanitize=fuzzer-no-link,address,undefined', '-fno-sanitize-recover=undefined']
  add_project_arguments(sanitizers, language: ['c', 'cpp'])
  add_project_link_arguments(sanitizers, language: ['c', 'cpp'])
endif

has = {}
deps = [dependency('threads'), cc.find_library('m'), cc.find_library('csv')]
# libjwt 3 has no jwt_decode().
deps += dependency('libjwt', version: '<3', include_type: 'system')
simdjson = dependency('simdjson', include_type: 'system')
deps += simdjson
# simd.cpp calls simdjson's first stage, which is internal and may change in any release.
if not meson.get_compiler('cpp').links('''#include <simdjson.h>
    int main() {
        std::unique_ptr<simdjson::internal::dom_parser_implementation> stage;
        if (simdjson::get_active_implementation()->create_dom_parser_implementation(64, 1, stage) ||
            stage->stage1(static_cast<const uint8_t *>(nullptr), 0, simdjson::stage1_mode::regular))
            return 1;
        const uint32_t *indexes = stage->structural_indexes.get();
        return indexes[stage->n_structural_indexes] != 0;
    }''', dependencies: simdjson, name: 'the first stage of simdjson')
  error(('simdjson @0@ does not offer dom_parser_implementation::stage1() as Landfall calls it. ' +
    'Versions 3.0 and 3.12 do.').format(simdjson.version()))
endif
foreach name : ['libmicrohttpd', 'gnutls', 'jansson', 'libcrypto', 'libpcre2-8', 'libidn2',
                'libcurl', 'libxml-2.0', 'icu-uc', 'sqlite3', 'zlib', 'libdeflate', 'libzstd', 'snappy']
  deps += dependency(name, include_type: 'system')
endforeach
foreach feature, name : {'kafka': 'rdkafka', 'avro': 'avro-c', 'odbc': 'odbc', 'postgres': 'libpq'}
  found = dependency(name, required: get_option(feature), include_type: 'system')
  deps += found
  has += {feature: found.found()}
  add_project_arguments('-DHAVE_@0@=@1@'.format(feature.to_upper(), found.found().to_int()), language: 'c')
endforeach

sources = []
subdir('lib')
subdir('handlers')
subdir('server')
subdir('cli')

# The compiler does not see what the assembler pulls in, so lib/base/embed.h includes this in its place.
sources += custom_target(input: embedded, output: 'embedded_stamp.h', command: ['touch', '@OUTPUT@'])

core = declare_dependency(link_with: static_library('landfall', sources, dependencies: deps),
  dependencies: deps)

executable('landfall', 'cli/main.c', dependencies: core, install: true)
install_man('docs/landfall.1')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  unit_tests = [
    'test_base', 'test_buffer_drain', 'test_buffer_log', 'test_conformance', 'test_cron', 'test_policy',
    'test_parquet', 'test_reader', 'test_schema', 'test_sigv4', 'test_siphash', 'test_state', 'test_usage',
  ]
  foreach name : unit_tests
    test(name, executable(name, f'tests/unit/@name@.c', dependencies: [core, cmocka]), timeout: 300)
  endforeach
  executable('store_tool', 'tests/unit/store_tool.c', dependencies: core)
  # The tests build their own copies, with no sanitizer. These are for clang-tidy.
  foreach name : ['faults', 'recorder']
    shared_module(name, f'tests/support/@name@.c', build_by_default: false)
  endforeach
endif

if get_option('fuzzers')
  fuzzers = []
  foreach name : ['body', 'cron', 'csv', 'delta', 'envelope', 'log', 'parquet', 'policy', 'schema',
                  'signature', 'token', 'upload', 'xml']
    fuzzers += executable(f'fuzz_@name@', f'tests/fuzz/fuzz_@name@.c', dependencies: core,
      link_args: '-fsanitize=fuzzer')
  endforeach
  alias_target('fuzzers', fuzzers)
endif

alias_target('benchmarks',
  executable('bench_validate', 'bench/validate.c', dependencies: core, build_by_default: false))
